"""What every command does around its work: print the result, or a mistake in one line."""

import io
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kgflat.errors import KGFlatError
from kgflat.recipes import with_recipes
from kgflat.tables import printable


class Outcome(NamedTuple):
    result: Any  # for --json
    text: str
    status: int = 0


def run_command(
    program: str, dispatch: Callable[[list[str]], tuple[Outcome, bool]], argv: Sequence[str] | None
) -> int:
    """`dispatch` does the work, and says whether JSON was asked for. Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal cannot show
    try:
        outcome, as_json = dispatch(with_recipes(list(sys.argv[1:] if argv is None else argv)))
        # Only a command that has imported this module, and torch with it, can be one of several processes.
        if not ((processes := sys.modules.get("kgflat.processes")) and processes.is_follower()):
            print(json.dumps(outcome.result, indent=2) if as_json else outcome.text)
    except BrokenPipeError:
        return 1
    except (KGFlatError, OSError) as error:
        print(f"{program}: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"{program}: {interrupt if interrupt.args else 'interrupted'}", file=sys.stderr)
        return 130
    return outcome.status
