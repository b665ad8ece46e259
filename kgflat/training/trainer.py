"""Builds Lightning's trainer from the user's options, and fills in what they left open."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import CSVLogger

from kgflat.errors import KGFlatError, require_range
from kgflat.models import runs
from kgflat.models.devices import choose_device, multiplies_bf16
from kgflat.training.budget import Budget
from kgflat.training.callbacks import BudgetBar
from kgflat.training.launch import adapt_strategy, launched_layout

TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "gradient_clip_val": 1.0,
}
_VALIDATIONS = 3


def build_trainer(
    given: dict[str, Any],
    device: str | None,
    run: Path,
    budget: Budget,
    *own: pl.Callback,
    parallel: bool = False,
) -> pl.Trainer:
    """`parallel` says that the module can share its work between processes."""
    require_range(1, None, accumulate_grad_batches=given["accumulate_grad_batches"])
    callbacks = given["callbacks"] or []
    callbacks = [*(callbacks if isinstance(callbacks, list) else [callbacks]), *own, budget]

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    if given["enable_progress_bar"] is not False and not has(ProgressBar):
        callbacks.append(BudgetBar(budget))
    where_unset = {
        "max_epochs": -1,
        "enable_checkpointing": has(Checkpoint),
        "default_root_dir": run / runs.LOGS,
    }
    options: dict[str, Any] = given | {
        name: value for name, value in where_unset.items() if given[name] is None
    }
    if given["logger"] is None or given["logger"] is True:
        options["logger"] = CSVLogger(run, name=runs.LOGS, flush_logs_every_n_steps=10)
    if device is not None or given["accelerator"] == "auto":
        place = choose_device(device)
        options["accelerator"] = place.type
        if place.type != "cpu" and place.index is not None:
            if given["devices"] not in (1, "1", "auto"):
                raise KGFlatError(
                    f"--device {device} names one device; with --trainer.devices, say {place.type}"
                )
            options["devices"] = [place.index]
    if given["precision"] is None:
        kind = "cuda" if options["accelerator"] == "gpu" else options["accelerator"]
        native = kind in ("cpu", "cuda") and multiplies_bf16(choose_device(kind))
        options["precision"] = "bf16-mixed" if native else "32-true"
    options |= _validation_schedule(given, budget)
    # The budget keeps the time. Metric states made in inference mode could not be updated later.
    options |= {"callbacks": callbacks, "max_time": None, "inference_mode": False}
    if parallel:
        options |= launched_layout(options) | {"use_distributed_sampler": False}
    trainer = pl.Trainer(**options)
    if not hasattr(trainer, "val_check_interval"):
        # Lightning leaves it unset for an interval in time, and its own EarlyStopping then fails.
        trainer.val_check_interval = options["val_check_interval"]

    choose_device(trainer.strategy.root_device)
    if trainer.world_size > 1:
        if not parallel:
            raise KGFlatError("this training runs on one device; set --trainer.devices to 1")
        adapt_strategy(trainer)
    if trainer.precision not in ("32-true", "bf16-mixed"):
        raise KGFlatError(f"the precision must be 32-true or bf16-mixed, not {trainer.precision}")
    return trainer


def _validation_schedule(given: dict[str, Any], budget: Budget) -> dict[str, Any]:
    """An epoch may take a second or a day, so validation follows the budget unless that is in epochs."""
    interval = given["val_check_interval"]
    if given["check_val_every_n_epoch"] != 1:
        return {}
    if interval is None and budget.seconds is not None:
        return {"val_check_interval": timedelta(seconds=budget.seconds / _VALIDATIONS)}
    if interval is None and given["max_steps"] > 0:
        interval = -(-given["max_steps"] // _VALIDATIONS) * given["accumulate_grad_batches"]
    if isinstance(interval, int):  # a number of batches, which counts across epochs
        return {"val_check_interval": interval, "check_val_every_n_epoch": None}
    return {}
