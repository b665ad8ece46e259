"""The order of training: the evidence, then the network on top of it."""

import pytorch_lightning as pl

from kgflat.models import LinkPredictor, runs
from kgflat.training.checkpoint import Checkpoint, remove_checkpoint
from kgflat.training.data import GraphData
from kgflat.training.lightning_command import tidy_training
from kgflat.training.module import CompletionModule
from kgflat.training.supervisor import StopRequestedError, Supervisor


def train(
    trainer: pl.Trainer,
    module: CompletionModule,
    data: GraphData,
    supervisor: Supervisor,
    checkpoint: Checkpoint | None,
) -> None:
    """Train a prepared module, and leave the best model in the supervisor's run."""
    predictor, keeper, run = module.predictor, supervisor.keeper, supervisor.run
    if not len(data.validation):
        trainer.limit_val_batches = 0

    def validate() -> None:
        if trainer.limit_val_batches and keeper.validated_step != trainer.global_step:
            trainer.validate(module, datamodule=data, verbose=False)

    def finish() -> None:
        runs.replace_provenance(run, predictor.provenance)
        remove_checkpoint(run)

    supervisor.begin(trainer, module, data, checkpoint)
    if checkpoint is None:
        module.team.on_first(lambda: remove_checkpoint(run))  # of a fit that is being overwritten
    try:
        with tidy_training(trainer):
            if predictor.has_evidence and not supervisor.resumes_network:
                module.fit_evidence(trainer, data, supervisor)
                validate()  # the network's weight is still zero: this is the evidence alone, to be beaten
            if supervisor.owes_validation:
                validate()
            if not supervisor.steps_are_over:
                trainer.fit(module, datamodule=data)
            validate()  # in case the user's schedule skipped the last step
            keeper.save(trainer, predictor)
    except (StopRequestedError, KeyboardInterrupt) as stop:
        if isinstance(stop, KeyboardInterrupt) and module.team.size > 1:
            raise  # the processes are at different points, and cannot agree on anything
        raise KeyboardInterrupt(_leave_a_model(trainer, predictor, supervisor)) from None
    predictor.provenance["fit"]["finished"] = True
    module.team.on_first(finish)
    if module.team.largest(supervisor.signals.received)[0]:
        raise KeyboardInterrupt(f"interrupted after the last step; {run} holds the finished model")


def _leave_a_model(trainer: pl.Trainer, predictor: LinkPredictor, supervisor: Supervisor) -> str:
    """Returns what to tell the user."""
    if supervisor.keeper.holds_other_model and not trainer.global_step:
        held = "still holds its earlier model"
    else:
        supervisor.keeper.save(trainer, predictor, interrupted=True)
        step = predictor.provenance["kept"]["step"]
        is_evidence = predictor.has_evidence and not step
        held = (
            "holds the evidence as far as it was fitted" if is_evidence else f"holds the model of step {step}"
        )
    return f"interrupted; {supervisor.run} {held}" + ", and --resume continues" * supervisor.resumable
