"""Keeping the best model, and showing progress."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from kgflat.errors import KGFlatError
from kgflat.models import LinkPredictor, runs
from kgflat.stage import BAR_FORMAT
from kgflat.training.budget import Budget
from kgflat.training.launch import team_of


class KeepBest(pl.Callback):
    """Keeps in the run the model that validation found best; with no validation, the last.

    Nothing is written before the network has trained, so a `fit` that fails at its start replaces no run.
    """

    def __init__(self, run: Path) -> None:
        self.run = run
        self.validated_step: int | None = None
        self._best: dict[str, Any] | None = None
        self._saved = False
        self.holds_other_model = runs.is_run(run)  # one that this fit did not make

    def snapshot(self) -> dict[str, Any]:
        return {"validated_step": self.validated_step, "unsaved_best": None if self._saved else self._best}

    def restore(self, snapshot: dict[str, Any], fit: str) -> None:
        """The run knows its own model best: it may have got a better one since the snapshot."""
        self.validated_step, self._best = snapshot["validated_step"], snapshot["unsaved_best"]
        held = runs.read_provenance(self.run) if runs.is_run(self.run) else {}
        if held.get("fit", {}).get("id") == fit:
            self.holds_other_model = False
            if held["kept"]["validation"] is not None:
                self._best, self._saved = held["kept"], True

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        self.validated_step, figures = trainer.global_step, pl_module.last_validation
        # A network that validation does not trust leaves the evidence alone, which step 0 stands for.
        is_candidate = pl_module.predictor.uses_network
        if self._best is None or (is_candidate and figures["mrr"] >= self._best["validation"]["mrr"]):
            self._best, self._saved = {"step": trainer.global_step, "validation": figures}, False
        if trainer.global_step:
            self.save(trainer, pl_module.predictor)

    def save(self, trainer: pl.Trainer, predictor: LinkPredictor, interrupted: bool = False) -> None:
        """Make sure that the run holds a model."""
        if self._saved:
            predictor.provenance["kept"] = self._best
            return
        # After an interruption, a trained network is worth more than a validation from before it trained.
        latest = {"step": trainer.global_step, "validation": None}
        kept = self._best if self._best and not interrupted else latest
        if any(parameter.isnan().any() for parameter in predictor.parameters()):
            raise KGFlatError(
                f"the weights are nan after step {trainer.global_step}; lower the learning rate"
            )
        predictor.provenance["kept"] = kept
        with predictor.evidence_alone() if kept["step"] == 0 and predictor.has_evidence else nullcontext():
            team_of(trainer).on_first(lambda: predictor.save(self.run, overwrite=True))
        self._saved, self.holds_other_model = True, False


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
