"""`kgeditor fit`, as a LightningCLI."""

import time
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytorch_lightning as pl
from pytorch_lightning.cli import LightningArgumentParser

from kgeditor import store
from kgeditor.hypernetwork.data import EditData
from kgeditor.hypernetwork.module import MetaTraining
from kgeditor.methods import EditMethod, LearnedMethod
from kgeditor.methods.base import DEFAULT_METHOD
from kgflat.errors import KGFlatError
from kgflat.models import LinkPredictor
from kgflat.training.budget import Budget, seconds_of
from kgflat.training.choice import chosen_option
from kgflat.training.lightning_command import LightningCommand, tidy_training
from kgflat.training.messages import lightning_reporting_to_us
from kgflat.training.trainer import build_trainer

DEFAULT_STEPS = 600


class EditorFitCommand(LightningCommand):
    """Parses the options of `kgeditor fit`, and trains when `run` is called."""

    model: MetaTraining
    datamodule: EditData

    def __init__(self, args: list[str], started: float) -> None:
        """`started` is the `time.monotonic()` from which a time limit counts."""
        self._started, self._name = started, chosen_option(args, "method", DEFAULT_METHOD)
        self._method = EditMethod.chosen(self._name)
        purpose = (
            "Train an editor on a run's edit set, and save it in that run. The --model, --data and --trainer"
            " options are meta-training's, and a method that needs none ignores them."
        )
        super().__init__(MetaTraining, EditData, args, "kgeditor fit", purpose)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        methods = f"One of {', '.join(EditMethod.registry)}; or a class path. The --editor options follow it."
        parser.add_argument("--run", type=str | None, help="A run that `kgeditor build` made.")
        parser.add_argument("--method", default=DEFAULT_METHOD, help=methods)
        parser.add_argument("--name", type=str | None, help="To save it under. By default the method's.")
        parser.add_argument("--predictor", type=str | None, help="The run's class path, if it is your own.")
        parser.add_argument("--overwrite", action="store_true", help="Replace an editor of that name.")
        parser.add_argument("--json", action="store_true", help="Print JSON.")
        if self._method.__init__ is not EditMethod.__init__:
            parser.add_class_arguments(self._method, "editor", skip={"model"}, instantiate=False)
        parser.set_defaults({"trainer.precision": "32-true"})

    def before_instantiate_classes(self) -> None:
        config, limits = self.config, self.config.trainer
        if config.run is None:
            raise KGFlatError("name a run with --run, for example one that `kgeditor build` made")
        if config.method != self._name:
            raise KGFlatError(f"the method was named too indirectly; add --method {config.method}")
        if config.predictor is not None:
            LinkPredictor.imported(config.predictor)
        self._run = Path(config.run).expanduser()
        self.folder = store.new_editor_folder(self._run, config.name or self._method.key, config.overwrite)
        if limits.max_time is None and limits.max_steps < 0 and limits.max_epochs is None:
            limits.max_steps = DEFAULT_STEPS
        self.budget = Budget(seconds_of(limits.max_time), self._started)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        options = vars(self.config_init.trainer) | kwargs
        return build_trainer(options, self.config.device, self.folder, self.budget)

    def run(self) -> EditMethod:
        trainer, module, data = self.trainer, self.model, self.datamodule
        base, edit_set = store.open_benchmark(self._run, trainer.strategy.root_device)
        settings = self.config.editor.as_dict() if "editor" in self.config else {}
        editor, progress = self._method.create(base, settings), trainer.progress_bar_callback is not None
        editor.provenance = self.provenance(without=("run", "name", "json", "predictor"))
        editor.provenance["fit"] = {"id": uuid4().hex}
        self.mark_logs(editor.provenance["fit"]["id"])
        with lightning_reporting_to_us(), tidy_training(trainer), base.frozen():
            editor.learn(base, progress)
            if isinstance(editor, LearnedMethod):
                editor.provenance["edit_set"] = edit_set.content_hash()
                data.prepare(base, edit_set, self.config.seed_everything, progress)
                module.prepare(editor, base, data, self.budget)
                if self.budget.seconds_left() <= 0:
                    raise KGFlatError(
                        "caching took all the time; raise --trainer.max_time, or lower --data.edits"
                    )
                if trainer.max_steps != 0:
                    trainer.fit(module, datamodule=data)
        editor.provenance |= {"steps": trainer.global_step, "seconds": time.monotonic() - self._started}
        if not self.config.trainer.fast_dev_run:
            store.write_editor(self.folder, editor)
        return editor.to(base.device).eval()
