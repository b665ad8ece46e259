"""`kgeditor fit` for the hypernetwork, as a LightningCLI."""

import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.cli import LightningArgumentParser

from kgeditor import store
from kgeditor.hypernetwork.data import EditData
from kgeditor.hypernetwork.module import MetaTraining
from kgeditor.methods import KGEditor
from kgflat.errors import KGFlatError
from kgflat.training.budget import Budget, seconds_of
from kgflat.training.lightning_command import LightningCommand, tidy_training
from kgflat.training.messages import lightning_reporting_to_us
from kgflat.training.trainer import build_trainer

DEFAULT_STEPS = 600


class MetaTrainingCommand(LightningCommand):
    """Parses the options of `kgeditor fit`, and trains when `run` is called."""

    model: MetaTraining
    datamodule: EditData

    def __init__(self, args: list[str], started: float) -> None:
        """`started` is the `time.monotonic()` from which a time limit counts."""
        self._started = started
        purpose = "Train an editor on a run's edit set, and save it in that run."
        super().__init__(MetaTraining, EditData, args, "kgeditor fit", purpose)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--run", type=str | None, help="A run that `kgeditor build` made.")
        parser.add_argument("--method", default=KGEditor.key, help="Other methods take no training options.")
        parser.add_argument("--name", type=str | None, help="To save it under. By default the method's.")
        parser.add_argument("--overwrite", action="store_true", help="Replace an editor of that name.")
        parser.add_argument("--json", action="store_true", help="Print JSON.")
        parser.set_defaults({"trainer.precision": "32-true"})

    def before_instantiate_classes(self) -> None:
        config, limits = self.config, self.config.trainer
        if config.run is None:
            raise KGFlatError("name a run with --run, for example one that `kgeditor build` made")
        if config.method != KGEditor.key:
            raise KGFlatError(f"give --method {config.method} on the command line, without training options")
        self.folder = store.new_editor_folder(
            Path(config.run).expanduser(), config.name or config.method, config.overwrite
        )
        if limits.max_time is None and limits.max_steps < 0 and limits.max_epochs is None:
            limits.max_steps = DEFAULT_STEPS
        self.budget = Budget(seconds_of(limits.max_time), self._started)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        options = vars(self.config_init.trainer) | kwargs
        return build_trainer(options, self.config.device, self.folder, self.budget)

    def run(self) -> KGEditor:
        trainer, module, data = self.trainer, self.model, self.datamodule
        base, edit_set = store.open_benchmark(
            Path(self.config.run).expanduser(), trainer.strategy.root_device
        )
        data.prepare(base, edit_set, self.config.seed_everything, trainer.progress_bar_callback is not None)
        module.prepare(base, data, self.budget)
        provenance = self.provenance(without=("run", "name", "json"))
        with lightning_reporting_to_us(), tidy_training(trainer):
            if trainer.max_steps != 0:
                trainer.fit(module, datamodule=data)
        module.editor.provenance = provenance | {
            "steps": trainer.global_step,
            "seconds": time.monotonic() - self._started,
            "edit_set": edit_set.content_hash(),
        }
        if not self.config.trainer.fast_dev_run:
            store.write_editor(self.folder, module.editor)
        return module.editor.to(base.device).eval()
