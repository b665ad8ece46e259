"""`fit` as a LightningCLI: from options to the objects that train."""

from os import PathLike
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.cli import LightningArgumentParser

from kgflat.errors import KGFlatError
from kgflat.graph import GraphSource
from kgflat.models import LinkPredictor, runs
from kgflat.plugins import import_class
from kgflat.training.budget import Budget, seconds_of
from kgflat.training.callbacks import KeepBest
from kgflat.training.choice import DEFAULT_PREDICTOR, MODULES, chosen_predictor
from kgflat.training.data import GraphData, affordable_validation
from kgflat.training.fitting import train
from kgflat.training.lightning_command import LightningCommand
from kgflat.training.messages import lightning_reporting_to_us
from kgflat.training.module import CompletionModule
from kgflat.training.own import OwnModule
from kgflat.training.trainer import build_trainer

DEFAULT_TIME = "00:00:10:00"


class FitCommand(LightningCommand):
    """Parses the options of `kgflat fit`, and trains when `run` is called."""

    model: CompletionModule
    datamodule: GraphData

    def __init__(self, args: list[str], started: float) -> None:
        """`started` is the `time.monotonic()` from which a time limit counts."""
        self._started, self._predictor = started, chosen_predictor(args)
        purpose = "Train a model on a graph, and save it as a run."
        self._module = MODULES.get(self._predictor, OwnModule)
        super().__init__(self._module, GraphData, args, "kgflat fit", purpose)
        if isinstance(self.model, OwnModule):
            self.model.kind = import_class(self._predictor, LinkPredictor)  # type: ignore[type-abstract]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The folder of the new run.")
        parser.add_argument("--overwrite", action="store_true", help="Replace a run that is in that folder.")
        super().add_arguments_to_parser(parser)
        parser.add_argument(
            "--model.predictor",
            default=DEFAULT_PREDICTOR,
            help="seq2seq, a T5 that writes the answer; masked, a BERT that fills a mask; triple, a BERT that"
            " scores a whole fact; or a class path. The other --model options follow it, here too.",
        )
        parser.set_defaults(dict(self._module.option_defaults))

    def before_instantiate_classes(self) -> None:
        config, limits = self.config, self.config.trainer
        # It chose the module's class, and is no argument of that class.
        if (predictor := config.model.pop("predictor")) != self._predictor:
            raise KGFlatError(f"the predictor was named too indirectly; add --model.predictor {predictor}")
        if config.out is None:
            raise KGFlatError("name a folder for the run with --out, for example --out runs/first")
        self.out = Path(config.out).expanduser()
        runs.check_destination(self.out, config.overwrite)
        if limits.fast_dev_run and runs.is_run(self.out):
            raise KGFlatError(f"fast_dev_run would replace the run {self.out}; choose another folder")
        if limits.max_time is None and limits.max_steps < 0 and limits.max_epochs is None:
            limits.max_time = DEFAULT_TIME
        self.budget = Budget(seconds_of(limits.max_time), self._started)
        if config.data.validation_queries is None:
            config.data.validation_queries = affordable_validation(self.budget.seconds)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        self.keeper = KeepBest(self.out)
        options = vars(self.config_init.trainer) | kwargs
        return build_trainer(options, self.config.device, self.out, self.budget, self.keeper)

    def run(self, graph: GraphSource | None = None) -> dict[str, Any]:
        """Train on `graph`, by default that of the options. Returns what is known of the model kept."""
        data = self.datamodule
        if graph is not None:
            data.source = graph
            self.config.data.graph = str(graph) if isinstance(graph, str | PathLike) else None
        self.model.prepare(self.trainer, data, self.budget)
        with lightning_reporting_to_us():
            self._record_provenance()
            train(self.trainer, self.model, data, self.keeper)
        return self.model.predictor.provenance["kept"]

    def _record_provenance(self) -> None:
        predictor = self.model.predictor
        for name, value in (self.model.adapted_options() | {"predictor": self._predictor}).items():
            self.config.model[name] = value
        predictor.provenance = self.provenance(without=["out"])
