"""Turns what the option parser raises, often a page long, into one line."""

import difflib
import re
from argparse import ArgumentParser

from kgflat.errors import KGFlatError


def explain(error: Exception, parser: ArgumentParser) -> KGFlatError:
    """The cause, with the nearest option where one was mistyped."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, KGFlatError):
            return KGFlatError(str(cause))
        cause = cause.__cause__
    message = " ".join(str(error).split())
    if unknown := re.search(r"[Uu]nrecognized arguments: (--[\w.-]+)", message):
        options = [option for action in parser._actions for option in action.option_strings]
        nearest = difflib.get_close_matches(unknown[1], options, n=1)
        return KGFlatError(
            f"unknown option {unknown[1]}" + (f"; did you mean {nearest[0]}?" if nearest else "")
        )
    return KGFlatError(re.sub(r"Errors: .* (Given value type: \S+ \S+ )?(?=Given value:)", "", message))
