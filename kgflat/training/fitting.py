"""The order of training: the evidence, then the network on top of it."""

import pytorch_lightning as pl

from kgflat.training.callbacks import KeepBest
from kgflat.training.data import GraphData
from kgflat.training.lightning_command import tidy_training
from kgflat.training.module import CompletionModule


def train(trainer: pl.Trainer, module: CompletionModule, data: GraphData, keeper: KeepBest) -> None:
    """Train a prepared module, and leave the best model in the keeper's run."""
    if not len(data.validation):
        trainer.limit_val_batches = 0

    def validate() -> None:
        if trainer.limit_val_batches and keeper.validated_step != trainer.global_step:
            trainer.validate(module, datamodule=data, verbose=False)

    try:
        with tidy_training(trainer):
            if module.predictor.has_evidence:
                module.fit_evidence(trainer, data)
                validate()  # the network's weight is still zero: this is the evidence alone, to be beaten
            trainer.fit(module, datamodule=data)
            validate()  # in case the user's schedule skipped the last step
            keeper.finish(trainer, module)
    except KeyboardInterrupt:
        if not trainer.interrupted or not trainer.global_step:
            raise
        keeper.finish(trainer, module, interrupted=True)
        step = module.predictor.provenance["kept"]["step"]
        raise KeyboardInterrupt(f"interrupted; {keeper.run} holds the model of step {step}") from None
