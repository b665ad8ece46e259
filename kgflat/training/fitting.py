"""The order of training: the evidence, then the network on top of it."""

import signal

import pytorch_lightning as pl
from pytorch_lightning.loggers import WandbLogger

from kgflat.training.callbacks import KeepBest
from kgflat.training.data import GraphData
from kgflat.training.module import CompletionModule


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
            module.fit_evidence(trainer, data)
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
