"""How much training the user allowed, and how much of it is spent."""

import math
import time
from datetime import timedelta
from typing import Any

import pytorch_lightning as pl

from kgflat.errors import KGFlatError
from kgflat.training.launch import team_of

_FIRST_RESERVE = 0.05  # of the time limit, until a validation has been timed
_CLOSING_SECONDS = 2.0  # to load the kept model again and exit


def seconds_of(duration: str | timedelta | dict[str, int] | None) -> float | None:
    """The length of a duration in one of the forms that Lightning takes."""
    if duration is None:
        return None
    try:
        if isinstance(duration, str):
            days, hours, minutes, seconds = map(int, duration.split(":"))
            length = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
        else:
            length = timedelta(**duration) if isinstance(duration, dict) else duration
    except TypeError, ValueError:
        raise KGFlatError(f"max_time must be DD:HH:MM:SS, such as 00:00:10:00, not {duration!r}") from None
    if length <= timedelta(0):
        raise KGFlatError(f"max_time must be positive, not {duration!r}")
    return length.total_seconds()


class Budget(pl.Callback):
    """Ends training, with a last validation, when time, steps or epochs run out.

    Unlike Lightning's timer, the time limit covers preparation, that last validation and saving. What
    follows the clock is agreed between the processes.
    """

    def __init__(self, seconds: float | None = None, started: float | None = None) -> None:
        """`started` is the `time.monotonic()` from which the limit counts."""
        self.seconds = seconds
        self._started = time.monotonic() if started is None else started
        self._reserve = _FIRST_RESERVE * (seconds or 0)
        self._steps = math.inf
        self._validated = False
        self._last_mark = self._started
        self._seconds_training = self._seconds_unvalidated = 0.0  # up to the last mark
        self.seconds_in_steps = 0.0
        self.spent = 0.0  # from 0 to 1, by whichever limit is nearest

    def seconds_left(self) -> float:
        return math.inf if self.seconds is None else self._started + self.seconds - time.monotonic()

    def snapshot(self) -> dict[str, float]:
        return {
            "seconds_used": time.monotonic() - self._started,
            "seconds_training": self._seconds_training,
            "seconds_unvalidated": self._seconds_unvalidated,
            "seconds_in_steps": self.seconds_in_steps,
            "reserve": self._reserve,
            "spent": self.spent,
        }

    def restore(self, snapshot: dict[str, float]) -> None:
        """Set the clock back to the snapshot's, so that preparing again takes nothing from the schedule."""
        self._started, self._reserve = time.monotonic() - snapshot["seconds_used"], snapshot["reserve"]
        self._seconds_training = snapshot["seconds_training"]
        self._seconds_unvalidated = snapshot["seconds_unvalidated"]
        self.seconds_in_steps, self.spent = snapshot["seconds_in_steps"], snapshot["spent"]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        self._steps = steps if steps > 0 else math.inf
        self._steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        self._last_mark = time.monotonic()

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any) -> None:
        # The next step takes about as long as this one did, and must fit too.
        step_seconds = self._mark()
        self._seconds_unvalidated += step_seconds
        self.seconds_in_steps += step_seconds
        left = self.seconds_left() - self._reserve - _CLOSING_SECONDS - step_seconds
        used = self._seconds_training
        by_time = used / (used + left) if left > 0 else 1.0
        self.spent = min(1.0, max(by_time, trainer.global_step / self._steps))
        least_steps = max(trainer.min_steps or 0, (trainer.min_epochs or 0) * self._steps_per_epoch)
        if least_steps:
            self.spent = min(self.spent, trainer.global_step / least_steps)
        self.spent, unvalidated = team_of(trainer).largest(self.spent, self._seconds_unvalidated)
        if self.spent >= 1:
            trainer.should_stop = True
        # Lightning would ask each process's own clock whether to validate, and they would part ways.
        timer: Any = trainer
        if (interval := timer._val_check_time_interval) is not None:
            timer._last_val_time = -math.inf if unvalidated >= interval else math.inf

    def on_train_batch_start(self, *args: Any) -> None:
        between_steps = self._mark()
        if self._validated:
            self._reserve, self._validated = 1.1 * between_steps, False

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._validated = trainer.state.fn == "fit" and not trainer.sanity_checking
        if not trainer.sanity_checking:
            self._seconds_unvalidated = 0.0

    def _mark(self) -> float:
        """The seconds since the last call."""
        before, self._last_mark = self._last_mark, time.monotonic()
        self._seconds_training += self._last_mark - before
        return self._last_mark - before
