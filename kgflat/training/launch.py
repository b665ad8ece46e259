"""Starting Lightning's DDP early, so that the evidence is fitted by all processes too."""

import os
import signal
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.strategies import DDPStrategy

from kgflat.errors import KGFlatError
from kgflat.processes import Team, leave_group_at_exit


def team_of(trainer: pl.Trainer) -> Team:
    return Team(trainer.global_rank, trainer.world_size)


def launched_layout(given: dict[str, Any]) -> dict[str, int]:
    """The trainer's devices and nodes under torchrun, so that the user need not repeat them."""
    is_launched = {"LOCAL_WORLD_SIZE", "WORLD_SIZE"} <= os.environ.keys()
    if not is_launched or (given["devices"], given["num_nodes"]) != (1, 1):
        return {}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}


def adapt_strategy(trainer: pl.Trainer) -> None:
    strategy = trainer.strategy
    if type(strategy) is not DDPStrategy or strategy._start_method != "popen":
        raise KGFlatError(
            "several processes need --trainer.strategy ddp, and a command or script to start them"
        )
    # The buffers are the graph's arrays, which never change.
    strategy._ddp_kwargs |= {"find_unused_parameters": True, "forward_sync_buffers": False}


def launch(trainer: pl.Trainer) -> Team:
    """Run this program again for each further device, unless a launcher has, and wait for all to join."""
    if trainer.world_size > 1:
        launcher = trainer.strategy.launcher
        assert launcher is not None
        try:
            launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
        except KeyboardInterrupt:
            launcher.kill(signal.SIGTERM)  # they would wait half an hour for this one
            raise
        leave_group_at_exit()
    return team_of(trainer)
