"""A short training loop for what is too small to need Lightning."""

import math
import time
from collections.abc import Iterator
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

    def run(self, optimizer: torch.optim.Optimizer, losses: Iterator[Tensor], clip: bool) -> None:
        """Descend on each loss in turn, at a rate that falls to zero by the end."""
        peaks = [group["lr"] for group in optimizer.param_groups]
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        started, hidden = time.monotonic(), not self.progress
        with tqdm(desc=self.title, total=1.0, bar_format=BAR_FORMAT, mininterval=1, disable=hidden) as bar:
            for step in range(self.steps if self.seconds > 0 else 0):
                spent = max(step / self.steps, (time.monotonic() - started) / self.seconds)
                if spent >= 1:
                    break
                for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                    group["lr"] = peak * min(1, (step + 1) / _WARMUP_STEPS) * (1 - spent)
                loss = next(losses)
                if not math.isfinite(loss.item()):
                    raise KGFlatError(f"the {self.title.lower()}'s loss is {loss.item()} at step {step}")
                loss.backward()
                if clip:
                    torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                optimizer.zero_grad()
                bar.set_postfix(step=step + 1, loss=loss.item(), refresh=False)
                bar.update(spent - bar.n)
            bar.update(1 - bar.n)
