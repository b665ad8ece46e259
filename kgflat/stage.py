"""A short training loop for what is too small to need Lightning."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

from kgflat.errors import KGFlatError

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_WARMUP_STEPS = 10


@dataclass(frozen=True)
class Stage:
    """Training that ends after so many steps or seconds, whichever come first."""

    title: str
    steps: int
    seconds: float
    progress: bool
    first_step: int = 0

    def run(self, optimizer: torch.optim.Optimizer, losses: Iterator[Tensor], clip: bool) -> None:
        """Descend on each loss in turn, at a rate that falls to zero by the end."""
        peaks = [group["lr"] for group in optimizer.param_groups]
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        started, hidden = time.monotonic() - self._resume(optimizer), not (self.progress and self.steps)
        with tqdm(desc=self.title, total=1.0, bar_format=BAR_FORMAT, mininterval=1, disable=hidden) as bar:
            for step in range(self.first_step, self.steps):
                spent = self._begin_step(optimizer, step, time.monotonic() - started)
                if spent >= 1:
                    break
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * min(1, (step + 1) / _WARMUP_STEPS) * (1 - spent)
                loss = self._backward(next(losses), parameters)
                if not math.isfinite(loss):
                    raise KGFlatError(f"the {self.title.lower()}'s loss is {loss} at step {step}")
                if clip:
                    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                optimizer.zero_grad()
                bar.set_postfix(step=step + 1, loss=loss, refresh=False)
                bar.update(spent - bar.n)
            bar.update(1 - bar.n)

    def _resume(self, optimizer: torch.optim.Optimizer) -> float:
        """Bring the optimiser to `first_step`. Returns the seconds that the steps before it took."""
        return 0.0

    def _begin_step(self, optimizer: torch.optim.Optimizer, step: int, seconds_used: float) -> float:
        """Returns the share of the stage that is spent."""
        return max(step / self.steps, seconds_used / self.seconds) if self.seconds > 0 else 1.0

    def _backward(self, loss: Tensor, parameters: Sequence[Tensor]) -> float:
        loss.backward()
        return loss.item()
