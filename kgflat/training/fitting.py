"""The order of training: the evidence, then the network on top of it."""

import signal

import pytorch_lightning as pl
from pytorch_lightning.loggers import WandbLogger

from kgflat.graph.queries import distinct
from kgflat.training.calibration import calibrate_evidence
from kgflat.training.callbacks import KeepBest
from kgflat.training.data import GraphData
from kgflat.training.evidence import Stage, embedding_steps, fit_embedding, fit_reader, reader_steps
from kgflat.training.module import CompletionModule

# Of the time that is left when each begins, at most. A second buys more from them than from the network.
_EMBEDDING_SHARE, _READER_SHARE = 0.2, 0.7
_EVIDENCE_STEPS_PER_STEP = 5  # at most, under a limit on the network's steps


def train(trainer: pl.Trainer, module: CompletionModule, data: GraphData, keeper: KeepBest) -> None:
    """Train a prepared module, and leave the best model in the keeper's run."""
    if not len(data.validation):
        trainer.limit_val_batches = 0

    def validate() -> None:
        if trainer.limit_val_batches and keeper.validated_step != trainer.global_step:
            trainer.validate(module, datamodule=data, verbose=False)

    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        if module.predictor.has_evidence:
            _fit_evidence(trainer, module, data)
            validate()  # the network's weight is still zero: this is the evidence alone, to be beaten
        trainer.fit(module, datamodule=data)
        validate()  # in case the user's schedule skipped the last step
        keeper.finish(trainer, module)
    except SystemExit:
        # Lightning answers Ctrl-C by exiting, which would end the caller's program too.
        if not trainer.interrupted:
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # it also ignores every later one
        if not trainer.global_step:
            raise KeyboardInterrupt from None
        keeper.finish(trainer, module, interrupted=True)
        step = module.predictor.provenance["kept"]["step"]
        raise KeyboardInterrupt(f"interrupted; {keeper.run} holds the model of step {step}") from None
    finally:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish()  # or the next `fit` of this process would log into the same run


def _fit_evidence(trainer: pl.Trainer, module: CompletionModule, data: GraphData) -> None:
    assert module.predictor.evidence is not None
    evidence, facts = module.predictor.evidence.to(trainer.strategy.root_device), distinct(data.graph.train)

    def stage(title: str, given_steps: int | None, usual_steps: int, share: float) -> Stage:
        if trainer.max_steps > 0:
            usual_steps = min(usual_steps, _EVIDENCE_STEPS_PER_STEP * trainer.max_steps)
        steps = usual_steps if given_steps is None else given_steps
        return Stage(
            title, steps, share * module.budget.seconds_left(), trainer.progress_bar_callback is not None
        )

    if evidence.embedding is not None:
        steps = embedding_steps(len(facts))
        fit_embedding(
            evidence.embedding, facts, stage("Embedding", module.embedding_steps, steps, _EMBEDDING_SHARE)
        )
    fit_reader(
        evidence.reader,
        facts,
        stage(
            "Reader",
            module.reader_steps,
            reader_steps(len(facts), data.graph.timeline is not None),
            _READER_SHARE,
        ),
    )
    if len(data.validation):
        calibrate_evidence(evidence, data.validation)
