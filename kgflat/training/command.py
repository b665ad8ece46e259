"""`fit` as a LightningCLI: from options to a saved run."""

import json
import logging
import platform
import warnings
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import CSVLogger

from kgflat.errors import KGFlatError
from kgflat.graph import GraphSource
from kgflat.models import runs
from kgflat.training.budget import Budget, seconds_of
from kgflat.training.callbacks import BudgetBar, KeepBest
from kgflat.training.data import VALIDATION_QUERIES, GraphData
from kgflat.training.evidence import default_steps, fit_evidence
from kgflat.training.module import CompletionModule
from kgflat.training.option_errors import explain

DEFAULT_TIME = "00:00:10:00"
_EVIDENCE_SHARE = 0.4  # of the time left after preparation, at most
_EVIDENCE_STEPS_PER_STEP = 5  # at most, under a limit on the network's steps
_VALIDATIONS = 3
_VALIDATION_QUERIES_PER_SECOND = 2  # of the time limit, which keeps validation under a tenth of it
_LIBRARIES = ("kgflat", "torch", "transformers", "tokenizers", "pytorch-lightning", "torchmetrics", "numpy")
_TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "inference_mode": False,  # metric states made under it could not be updated by a later validation
    "log_every_n_steps": 10,
    "gradient_clip_val": 1.0,
}


class FitCommand(LightningCLI):
    """Parses the options of `kgflat fit`, and trains when `run` is called."""

    model: CompletionModule
    datamodule: GraphData

    def __init__(self, args: list[str], started: float) -> None:
        """`started` is the `time.monotonic()` from which a time limit counts."""
        self._started = started
        try:
            with _quiet_lightning():
                super().__init__(
                    CompletionModule,
                    GraphData,
                    args=args,
                    run=False,
                    seed_everything_default=0,
                    trainer_defaults=_TRAINER_DEFAULTS,
                    save_config_callback=None,
                    auto_configure_optimizers=False,
                    load_from_checkpoint_support=False,
                    parser_kwargs={
                        "prog": "kgflat fit",
                        "description": "Train a model on a graph, and save it as a run.",
                        "parser_mode": "omegaconf+",
                        "exit_on_error": False,
                    },
                )
        except (ArgumentError, MisconfigurationException, ValueError) as error:
            raise explain(error, self.parser) from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The folder of the new run.")
        parser.add_argument(
            "--device", type=str | None, help="Such as cpu or cuda:1; sets the trainer's own two."
        )
        parser.add_argument("--overwrite", action="store_true", help="Replace a run that is in that folder.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        if config.out is None:
            raise KGFlatError("name a folder for the run with --out, for example --out runs/first")
        self.out = Path(config.out)
        runs.check_destination(self.out, config.overwrite)
        if config.device is not None:
            config.trainer.accelerator, _, index = config.device.partition(":")
            config.trainer.devices = [int(index)] if index else 1
        if (
            config.trainer.max_time is None
            and config.trainer.max_steps < 0
            and config.trainer.max_epochs is None
        ):
            config.trainer.max_time = DEFAULT_TIME
        self.budget = Budget(seconds_of(config.trainer.max_time), self._started)
        if config.data.validation_queries is None and self.budget.seconds is not None:
            affordable = int(_VALIDATION_QUERIES_PER_SECOND * self.budget.seconds)
            config.data.validation_queries = min(VALIDATION_QUERIES, affordable)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        given = self.config_init.trainer
        callbacks = (
            given.callbacks if isinstance(given.callbacks, list) else [*filter(None, [given.callbacks])]
        )
        self._progress = given.enable_progress_bar is not False
        callbacks += [self.budget, KeepBest(self._save)]
        if self._progress and not any(isinstance(callback, ProgressBar) for callback in callbacks):
            callbacks.append(BudgetBar(self.budget))
        settings: dict[str, Any] = {"callbacks": callbacks, "max_time": None}
        if given.max_epochs is None:
            settings["max_epochs"] = -1
        if given.logger is None or given.logger is True:
            settings["logger"] = CSVLogger(self.out, name=runs.LOGS, flush_logs_every_n_steps=10)
        if given.default_root_dir is None:
            settings["default_root_dir"] = self.out / runs.LOGS
        if given.val_check_interval is None and given.check_val_every_n_epoch == 1:
            # An epoch may take a second or a day, so validation follows the budget unless that is in epochs.
            if self.budget.seconds is not None:
                settings["val_check_interval"] = timedelta(seconds=self.budget.seconds / _VALIDATIONS)
            elif given.max_steps > 0:
                interval = -(-given.max_steps // _VALIDATIONS) * given.accumulate_grad_batches
                settings |= {"val_check_interval": interval, "check_val_every_n_epoch": None}
        trainer = super().instantiate_trainer(**settings | kwargs)
        if trainer.world_size > 1:
            raise KGFlatError("training runs on one device; set --trainer.devices to 1")
        return trainer

    def run(self, graph: GraphSource | None = None) -> dict[str, Any]:
        """Train on `graph`, by default that of the options. Returns the step and MRR of the model kept."""
        module, data, trainer = self.model, self.datamodule, self.trainer
        if graph is not None:
            data.source = graph
            self.config.data.graph = str(graph) if isinstance(graph, str | PathLike) else None
        module.prepare(data.graph, data.true_answers, self.budget)
        if not len(data.validation):
            trainer.limit_val_batches = 0
        with _quiet_lightning():
            self._record_provenance()
            if module.predictor.has_evidence:
                self._fit_evidence()
                if trainer.limit_val_batches:
                    # The network's weight is still zero: this is the evidence alone, which it has to beat.
                    trainer.validate(module, datamodule=data, verbose=False)
            trainer.fit(module, datamodule=data)
        if "kept" not in module.predictor.provenance:  # no step ran
            self._save({"step": 0, "validation_mrr": None})
        return module.predictor.provenance["kept"]

    def _fit_evidence(self) -> None:
        module, graph = self.model, self.datamodule.graph
        assert module.predictor.evidence is not None
        steps = module.evidence_steps
        if steps is None:
            steps = default_steps(len(graph.train))
            if self.trainer.max_steps > 0:
                steps = min(steps, _EVIDENCE_STEPS_PER_STEP * self.trainer.max_steps)
        evidence = module.predictor.evidence.to(self.trainer.strategy.root_device)
        fit_evidence(
            evidence, graph.train, steps, _EVIDENCE_SHARE * self.budget.seconds_left(), self._progress
        )

    def _record_provenance(self) -> None:
        predictor = self.model.predictor
        self.config.model.description_tokens = predictor.config.description_tokens
        config = json.loads(self.parser.dump(self.config, format="json", skip_none=False))
        # Reusing a run's config must never replace that run.
        del config["out"], config["overwrite"], config["device"]
        versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        predictor.provenance = {"config": config, "seed": config["seed_everything"], "versions": versions}
        for logger in self.trainer.loggers:
            logger.log_hyperparams(config)

    def _save(self, kept: dict[str, Any]) -> None:
        self.model.predictor.provenance["kept"] = kept
        self.model.predictor.save(self.out, overwrite=True)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Drop Lightning's greetings, and its advice where that does not apply."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            for message in (
                "args parameter is intended",
                "does not have many workers",
                "logging interval",
                "LeafSpec",
            ):
                warnings.filterwarnings("ignore", f".*{message}")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
