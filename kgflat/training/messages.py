"""What the user hears of Lightning and its option parser: no greetings, and a mistake in one line."""

import difflib
import logging
import re
import traceback
import warnings
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_fabric.utilities.exceptions import MisconfigurationException

from kgflat.errors import KGFlatError

_NEEDLESS_ADVICE = (
    "args parameter is intended",
    "does not have many workers",
    "logging interval",
    "LeafSpec",
    "sync_dist=True",  # what we log is already the same in every process
)


@contextmanager
def lightning_reporting_to_us() -> Iterator[None]:
    """Drop Lightning's notices, and raise its complaints about the options as the user's mistakes."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            warnings.filterwarnings("ignore", f".*({'|'.join(_NEEDLESS_ADVICE)})")
            yield
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        # Lightning's own checks use these common classes too. Any other such error is a bug, and must show.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith(("pytorch_lightning", "lightning_fabric")):
            raise
        raise KGFlatError(" ".join(str(error).split())) from error
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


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
