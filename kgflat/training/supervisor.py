"""Watches over every step of a `fit`: it writes checkpoints, stops on a signal, and puts a resumed one back.

A step's batch and its random numbers follow from the seed and the step's number alone, so a checkpoint needs
neither a generator's state nor a data loader's.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from safetensors import SafetensorError
from torch import Tensor

from kgflat.errors import first_line
from kgflat.processes import ALONE
from kgflat.stage import Stage
from kgflat.training.budget import Budget
from kgflat.training.callbacks import KeepBest
from kgflat.training.checkpoint import Checkpoint
from kgflat.training.data import GraphData
from kgflat.training.launch import team_of
from kgflat.training.signals import Signals

logger = logging.getLogger(__name__)

_NETWORK = "Network"
_USUAL_SECONDS = 60.0  # between checkpoints
_MOST_COST = 0.02  # the share of the time that they may take, unless the user sets their interval


class StopRequestedError(Exception):
    """Raised in all processes at one step. Lightning would answer `KeyboardInterrupt` by killing them."""


class Supervisor(pl.Callback):
    def __init__(self, run: Path, budget: Budget, keeper: KeepBest, interval: float | None) -> None:
        """`interval` is the seconds between checkpoints."""
        self.run, self.budget, self.keeper, self._interval = run, budget, keeper, interval
        self.signals, self.team = Signals(), ALONE
        self.resumable = False  # whether the run holds a checkpoint of this fit
        self.steps_are_over = False
        self.owes_validation = False
        self._resumed: Checkpoint | None = None  # until its stage has taken the optimiser's state
        self._optimizer: torch.optim.Optimizer | None = None  # the network's
        self._skipped_batches = 0

    def begin(self, trainer: pl.Trainer, module: Any, data: GraphData, checkpoint: Checkpoint | None) -> None:
        self.team, self._module, self._data = team_of(trainer), module, data
        self._shows_progress = trainer.progress_bar_callback is not None and self.team.is_first
        self._due = time.monotonic() + (_USUAL_SECONDS if self._interval is None else self._interval)
        self.signals.deferring = True
        # Its handler of SIGTERM starts a collective wherever the signal arrives, which can hang the others.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        if checkpoint is None:
            return
        state, self._resumed, self.resumable = checkpoint.state, checkpoint, True
        checkpoint.restore_weights(module.predictor)
        module.predictor.provenance, data.seed = state["provenance"], state["seed"]
        self.budget.restore(state["budget"])
        self.keeper.restore(state["keeper"], state["provenance"]["fit"]["id"])
        if self.resumes_network:
            loop = trainer.fit_loop.epoch_loop
            loop.automatic_optimization.optim_progress.optimizer.step.increment_by(state["step"])
            loop._batches_that_stepped = state["step"]
            module.examples_seen = state["examples_seen"]
            self.steps_are_over, self.owes_validation = state["steps_are_over"], state["validating"]

    @property
    def resumes_network(self) -> bool:
        return self._resumed is not None and self._resumed.state["stage"] == _NETWORK

    def stage(self, title: str, steps: int, share: float) -> SupervisedStage:
        """One of the stages before the network's, which may take this share of the time that is left."""
        seconds, first_step, resumed = share * self.budget.seconds_left(), 0, None
        if self._resumed is not None and self._resumed.state["stage"] != title:
            steps = 0  # it was over before the checkpoint
        elif self._resumed is not None:
            resumed, self._resumed = self._resumed, None
            seconds, first_step = resumed.state["seconds"], resumed.state["step"]
        limits = title, steps, seconds, self._shows_progress, first_step
        return SupervisedStage(*limits, seed=self._data.seed, supervisor=self, resumed=resumed)

    def between_steps(
        self, optimizer: torch.optim.Optimizer | None, position: dict[str, Any], periodic: bool = True
    ) -> None:
        """Write a checkpoint if it is time to. On a signal write one, and stop."""
        started = time.monotonic()
        stop, due = self.team.largest(self.signals.received, periodic and started >= self._due)
        # While a checkpoint is still being taken up, nothing has been learned since.
        if (stop or due) and self._resumed is None:
            self.team.on_first(lambda: self._write(optimizer, position))
            now = time.monotonic()
            affordable = max(_USUAL_SECONDS, (now - started) / _MOST_COST)
            self._due = now + (affordable if self._interval is None else self._interval)
        if stop:
            raise StopRequestedError

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._optimizer = trainer.optimizers[0]
        if self._resumed is None:
            return
        self._resumed.restore_optimizer(self._optimizer)
        self._resumed = None
        batches, accumulated = int(trainer.num_training_batches), trainer.accumulate_grad_batches
        epochs, steps = divmod(trainer.global_step, -(-batches // accumulated))
        trainer.fit_loop.epoch_progress.increment_by(epochs)
        trainer.fit_loop.epoch_loop.batch_progress.total.increment_by(epochs * batches)
        self._data.skipped_batches = self._skipped_batches = steps * accumulated

    def on_train_batch_start(self, trainer: pl.Trainer, *args: Any) -> None:
        loop = trainer.fit_loop.epoch_loop
        if self._skipped_batches:  # no sooner, because Lightning starts each epoch's count at zero
            loop.batch_progress.increment_by(self._skipped_batches, loop.batch_progress.is_last_batch)
            self._skipped_batches = 0
        self.between_steps(self._optimizer, self._network_position(trainer))
        _seed_step(self._data.seed, loop.total_batch_idx, self.team.rank)

    def on_validation_batch_start(self, trainer: pl.Trainer, *args: Any) -> None:
        self.between_steps(self._optimizer, self._network_position(trainer), periodic=False)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.steps_are_over = True

    def _network_position(self, trainer: pl.Trainer) -> dict[str, Any]:
        return {
            "stage": _NETWORK,
            "step": trainer.global_step,
            "examples_seen": self._module.examples_seen,
            "validating": trainer.validating,
            "steps_are_over": self.steps_are_over or self.budget.spent >= 1,
        }

    def _write(self, optimizer: torch.optim.Optimizer | None, position: dict[str, Any]) -> None:
        predictor = self._module.predictor
        state = {
            "provenance": predictor.provenance,
            "seed": self._data.seed,
            "budget": self.budget.snapshot(),
            "keeper": self.keeper.snapshot(),
        }
        try:
            Checkpoint.of(state | position, predictor, optimizer).write(self.run)
            self.resumable = True
        except (OSError, SafetensorError) as error:  # the model is smaller, and may well fit
            logger.warning("cannot write a checkpoint in %s: %s", self.run, first_line(error))


@dataclass(frozen=True, kw_only=True)
class SupervisedStage(Stage):
    """Its caller orders the batches by `seed`, skips `first_step` of them, and takes its `share` of each."""

    seed: int
    supervisor: Supervisor
    resumed: Checkpoint | None

    def share(self, examples: int) -> tuple[Tensor, float]:
        """Which of a batch's examples are this process's, and the weight of their mean loss."""
        own, weight = self.supervisor.team.share(np.ones(examples))
        return torch.from_numpy(own), weight

    def _resume(self, optimizer: torch.optim.Optimizer) -> float:
        if self.resumed is None:
            return 0.0
        self.resumed.restore_optimizer(optimizer)
        return self.resumed.state["seconds_used"]

    def _begin_step(self, optimizer: torch.optim.Optimizer, step: int, seconds_used: float) -> float:
        position = {"stage": self.title, "step": step, "seconds": self.seconds, "seconds_used": seconds_used}
        self.supervisor.between_steps(optimizer, position)
        _seed_step(self.seed, step)
        return self.supervisor.team.largest(super()._begin_step(optimizer, step, seconds_used))[0]

    def _backward(self, loss: Tensor, parameters: Sequence[Tensor]) -> float:
        value = super()._backward(loss, parameters)
        self.supervisor.team.average_gradients(parameters)
        return self.supervisor.team.mean(value)


def _seed_step(*keys: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))
