"""The one exception for a user's mistake."""

import math


class KGFlatError(ValueError):
    """Bad input, described in one line. The command line prints it without a traceback."""


def require_range(lowest: float, highest: float | None, **settings: float | None) -> None:
    """Refuse any of these settings that lies outside the range. None stands for a default, and passes."""
    for name, value in settings.items():
        if value is not None and not (lowest <= value and (highest is None or value <= highest)):
            bounds = f"at least {lowest}" if highest is None else f"between {lowest} and {highest}"
            raise KGFlatError(f"{name} must be {bounds}, not {value}")


def require_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise KGFlatError(f"the loss is {loss} at step {step}; lower the learning rate")


def first_line(error: BaseException) -> str:
    """What a library's exception says, short enough to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
