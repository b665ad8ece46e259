"""What every training command shares: LightningCLI's options, one-line errors and a provenance."""

import json
import platform
import signal
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import pytorch_lightning as pl
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import CSVLogger, WandbLogger

from kgflat.training.messages import explain, lightning_reporting_to_us
from kgflat.training.trainer import TRAINER_DEFAULTS

_LIBRARIES = ("kgflat", "torch", "transformers", "tokenizers", "pytorch-lightning", "torchmetrics", "numpy")


class LightningCommand(LightningCLI):
    """Parses its options and builds its objects, but does not train yet."""

    def __init__(
        self,
        module: type[pl.LightningModule],
        data: type[pl.LightningDataModule],
        args: list[str],
        name: str,
        purpose: str,
    ) -> None:
        with lightning_reporting_to_us():
            try:
                super().__init__(
                    module,
                    data,
                    args=args,
                    run=False,
                    seed_everything_default=0,
                    trainer_defaults=TRAINER_DEFAULTS,
                    save_config_callback=None,
                    auto_configure_optimizers=False,
                    load_from_checkpoint_support=False,
                    parser_kwargs={
                        "prog": name,
                        "description": purpose,
                        "parser_mode": "omegaconf+",
                        "exit_on_error": False,
                    },
                )
            except (ArgumentError, MisconfigurationException, ValueError) as error:
                raise explain(error, self.parser) from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--device", type=str | None, help="Such as cpu or cuda:1. By default a GPU, if any."
        )

    def provenance(self, without: Sequence[str]) -> dict[str, Any]:
        """The resolved options but these, the seed and the library versions. The loggers get the options."""
        config = json.loads(self.parser.dump(self.config, format="json", skip_none=False))
        # Reusing a config must never replace what was made with it.
        for name in (*without, "overwrite", "device"):
            del config[name]
        for logger in self.trainer.loggers:
            logger.log_hyperparams(config)
        versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
        return {"config": config, "seed": config["seed_everything"], "versions": versions}

    def mark_logs(self, fit_id: str) -> None:
        """By this id a report tells the log of what was saved from those of other fits in the same folder."""
        for logger in self.trainer.loggers:
            if isinstance(logger, CSVLogger):
                logger.log_hyperparams({"fit_id": fit_id})


@contextmanager
def tidy_training(trainer: pl.Trainer) -> Iterator[None]:
    """A context that leaves the process as it found it, and in which Ctrl-C is a `KeyboardInterrupt`."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        # Lightning answers Ctrl-C by exiting, which would end the caller's program too.
        if not trainer.interrupted:
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # it also ignores every later one
        raise KeyboardInterrupt from None
    finally:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish()  # or the next `fit` of this process would log into the same run
