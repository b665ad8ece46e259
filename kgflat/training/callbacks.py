"""Keeping the best model, and showing progress."""

import math
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from kgflat.training.budget import Budget

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class KeepBest(pl.Callback):
    """Saves the model whenever validation finds it the best so far; with no validation, saves the last."""

    def __init__(self, save: Callable[[dict[str, Any]], None]) -> None:
        """`save` receives the step and the validation MRR of what it saves."""
        self._save = save
        self._best = -math.inf
        self._validated_in_training = False

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        self._validated_in_training = trainer.global_step > 0
        mrr = float(trainer.callback_metrics["val/mrr"])
        if mrr >= self._best:
            self._best = mrr
            self._save({"step": trainer.global_step, "validation_mrr": mrr})

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not self._validated_in_training:
            self._save({"step": trainer.global_step, "validation_mrr": None})


class BudgetBar(ProgressBar):
    """One bar for the whole budget, on standard error. Lightning's own count epochs, on standard output."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget, self._enabled = budget, True
        self._bar = tqdm(disable=True)

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._bar = tqdm(
            desc="Network", total=1.0, bar_format=BAR_FORMAT, mininterval=1, disable=not self._enabled
        )

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any) -> None:
        self._bar.set_postfix({"step": trainer.global_step, **trainer.progress_bar_metrics}, refresh=False)
        self._bar.update(max(0.0, self._budget.spent - self._bar.n))

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.on_train_batch_end(trainer)
        self._bar.close()

    def on_exception(self, *args: Any) -> None:
        self._bar.close()
