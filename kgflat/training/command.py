"""`fit` as a LightningCLI: from options to the objects that train."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytorch_lightning as pl
import torch
from pytorch_lightning.cli import LightningArgumentParser

from kgflat.errors import KGFlatError, require_range
from kgflat.evaluation import SAW_TEST_FACTS
from kgflat.graph import GraphSource
from kgflat.models import LinkPredictor, runs
from kgflat.models.editable import EditablePredictor
from kgflat.models.lineage import inherit
from kgflat.models.transfer import transfer
from kgflat.training.budget import Budget, seconds_of
from kgflat.training.callbacks import KeepBest
from kgflat.training.checkpoint import Checkpoint, has_checkpoint
from kgflat.training.choice import DEFAULT_PREDICTOR, MODULES, chosen_predictor
from kgflat.training.data import GraphData, affordable_validation
from kgflat.training.fitting import train
from kgflat.training.identity import first_change, require_same_fit
from kgflat.training.launch import launch
from kgflat.training.lightning_command import LightningCommand
from kgflat.training.messages import lightning_reporting_to_us
from kgflat.training.module import CompletionModule
from kgflat.training.own import OwnModule
from kgflat.training.supervisor import Supervisor
from kgflat.training.trainer import build_trainer

logger = logging.getLogger(__name__)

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
            self.model.kind = LinkPredictor.imported(self._predictor)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The folder of the new run.")
        parser.add_argument("--overwrite", action="store_true", help="Replace a run that is in that folder.")
        parser.add_argument(
            "--init",
            type=str | None,
            help="A run on an earlier state of the graph, whose model to start from.",
        )
        parser.add_argument(
            "--resume",
            action="store_true",
            help="Continue this same command from its last checkpoint, or start afresh if there is none.",
        )
        parser.add_argument(
            "--checkpoint_seconds",
            type=float | None,
            help="The time between checkpoints. By default a minute, or more where writing one is slow.",
        )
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
        require_range(0, None, checkpoint_seconds=config.checkpoint_seconds)
        if config.init is not None and Path(config.init).expanduser().resolve() == self.out.resolve():
            raise KGFlatError("the new run would replace the one that it starts from; choose another folder")
        if has_checkpoint(self.out) and not (config.resume or config.overwrite):
            raise KGFlatError(f"{self.out} holds an unfinished fit; set the resume or the overwrite option")
        runs.check_destination(self.out, config.overwrite or config.resume)
        if limits.fast_dev_run and (runs.is_run(self.out) or has_checkpoint(self.out)):
            raise KGFlatError(f"fast_dev_run would replace the run {self.out}; choose another folder")
        if limits.max_time is None and limits.max_steps < 0 and limits.max_epochs is None:
            limits.max_time = DEFAULT_TIME
        self.budget = Budget(seconds_of(limits.max_time), self._started)

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        keeper = KeepBest(self.out)
        self.supervisor = Supervisor(self.out, self.budget, keeper, self.config.checkpoint_seconds)
        options = vars(self.config_init.trainer) | kwargs
        return build_trainer(
            options, self.config.device, self.out, self.budget, keeper, self.supervisor, parallel=True
        )

    def run(self, graph: GraphSource | None = None) -> dict[str, Any]:
        """Train on `graph`, by default that of the options. Returns what is known of the model kept."""
        data = self.datamodule
        if graph is not None:
            data.source = graph
            self.config.data.graph = str(graph) if isinstance(graph, str | PathLike) else None
        with self.supervisor.signals.caught():
            checkpoint = self._prepare()
            if self.config.resume and checkpoint is None and (kept := self._finished_already()) is not None:
                return kept
            with lightning_reporting_to_us():
                train(self.trainer, self.model, data, self.supervisor, checkpoint)
        return self.model.predictor.provenance["kept"]

    def _prepare(self) -> Checkpoint | None:
        """Start the other processes, if any, and build the model. Returns the checkpoint to resume from."""
        data = self.datamodule
        # First, so that a bad graph is reported once, and a benchmark is downloaded once.
        content = data.graph.content_hash
        earlier, inherited = self._inherit()
        if data.validation_queries is None:
            affordable = affordable_validation(self.budget.seconds, len(data.graph.entities))
            data.validation_queries = self.config.data.validation_queries = affordable
        checkpoint = Checkpoint.read(self.out) if self.config.resume else None
        with lightning_reporting_to_us():
            team = launch(self.trainer)
        team.require_same(
            (content, checkpoint and checkpoint.state["budget"], runs.is_run(self.out)),
            f"the processes see different graphs, or do not share the folder {self.out}",
        )
        data.seed, name = team.gather((torch.initial_seed(), uuid4().hex))[0]
        self.model.prepare(self.trainer, data, self.budget)
        if earlier is not None:
            transfer(earlier, self.model.predictor)
        with lightning_reporting_to_us():
            self._record_provenance()
        provenance = self.model.predictor.provenance
        provenance |= inherited
        provenance["fit"] = {"id": name, "graph": content, "processes": team.size, "finished": False}
        if checkpoint is not None:
            begun = checkpoint.state["provenance"]
            if self.config.overwrite and first_change(begun, provenance) is not None:
                checkpoint = None
            else:
                require_same_fit(self.out, begun, provenance)
                name = begun["fit"]["id"]
        self.mark_logs(name)
        return checkpoint

    def _inherit(self) -> tuple[LinkPredictor | None, dict[str, Any]]:
        """The model to start from, and what it passes on to the provenance. The graph follows it."""
        if self.config.init is None:
            return None, {}
        earlier = LinkPredictor.load(self.config.init)
        if isinstance(earlier, EditablePredictor) and (earlier.revision.log or earlier.change is not None):
            logger.warning(
                "the edits in %s are not carried over; apply them to the new run", self.config.init
            )
        self.datamodule.graph, record = inherit(earlier, self.datamodule.graph)
        saw_tests = {SAW_TEST_FACTS: True} if earlier.provenance.get(SAW_TEST_FACTS) else {}
        return earlier, {"init": record} | saw_tests

    def _finished_already(self) -> dict[str, Any] | None:
        """What this same fit kept, if it has ended. Resuming is no leave to replace any other model."""
        if not runs.is_run(self.out):
            return None
        held, wanted = runs.read_provenance(self.out), self.model.predictor.provenance
        if "fit" in held and first_change(held, wanted) is None:
            return held["kept"] if held["fit"]["finished"] else None
        if "fit" in held and not self.config.overwrite:
            require_same_fit(self.out, held, wanted)
        runs.check_destination(self.out, self.config.overwrite)
        return None

    def _record_provenance(self) -> None:
        predictor = self.model.predictor
        for name, value in (self.model.adapted_options() | {"predictor": self._predictor}).items():
            self.config.model[name] = value
        predictor.provenance = self.provenance(without=["out", "resume", "checkpoint_seconds"])
