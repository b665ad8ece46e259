"""The LightningModule that trains a predictor's network, whichever its backbone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torchmetrics import MetricCollection

from kgflat.errors import require_finite, require_range
from kgflat.graph.queries import AnswerIndex, Examples
from kgflat.metrics import HitsAtK, MeanReciprocalRank
from kgflat.models import LinkPredictor
from kgflat.ranking import filtered_ranks, usual_cap
from kgflat.training.budget import Budget
from kgflat.training.data import GraphData
from kgflat.training.launch import team_of
from kgflat.training.supervisor import Supervisor

Schedule = Literal["linear", "constant"]


class CompletionModule(pl.LightningModule, ABC):
    """The loss, the schedule and validation. A subclass's arguments are the `--model.*` options."""

    option_defaults: ClassVar[Mapping[str, Any]] = {}  # for options outside `--model.*`
    predictor: LinkPredictor
    budget: Budget
    validation: Examples
    true_answers: AnswerIndex
    last_validation: dict[str, Any]

    def __init__(self, learning_rate: float, warmup_steps: int, schedule: Schedule) -> None:
        super().__init__()
        require_range(0, None, learning_rate=learning_rate, warmup_steps=warmup_steps)
        self.learning_rate, self.warmup_steps, self.schedule = learning_rate, warmup_steps, schedule
        self.examples_seen = 0

    @abstractmethod
    def build_predictor(self, trainer: pl.Trainer, data: GraphData) -> LinkPredictor:
        """An untrained predictor for this graph."""

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """What Adam trains. A group without a rate of its own gets `learning_rate`."""

    def adapted_options(self) -> dict[str, Any]:
        """The options whose defaults the graph or the backbone has settled."""
        return {}

    def fit_evidence(self, trainer: pl.Trainer, data: GraphData, supervisor: Supervisor) -> None:
        """Called before the network trains, if the predictor has evidence."""

    def prepare(self, trainer: pl.Trainer, data: GraphData, budget: Budget) -> None:
        """Build the predictor for this graph, and what validates it."""
        self.predictor = self.build_predictor(trainer, data)
        self.validation, self.true_answers, self.budget = data.validation, data.true_answers, budget
        self.rank_cap = usual_cap(self.predictor)
        self.validation_batch_size = self.predictor.batch_size(self.rank_cap)
        self.team = team_of(trainer)
        # Every process is told all the ranks.
        hits = {f"hits@{k}": HitsAtK(k, sync_on_compute=False) for k in (1, 10) if k <= self.rank_cap}
        mrr = MeanReciprocalRank(self.rank_cap, sync_on_compute=False)
        self.metrics = MetricCollection({"mrr": mrr, **hits})

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning's own refuses a fused optimiser under mixed precision, although bf16 scales no gradient.
        if gradient_clip_val:
            clip = clip_grad_value_ if gradient_clip_algorithm == "value" else clip_grad_norm_
            clip(self.parameters(), gradient_clip_val)

    def loss(self, batch: Examples) -> Tensor:
        return -self.predictor.log_probs(batch, hide_answers=True).mean()

    def training_step(self, batch: Examples, batch_idx: int) -> Tensor:
        own, weight = self.team.share(np.diff(batch.offsets))
        loss = weight * self.loss(batch.take(own))
        whole_loss = self.team.mean(loss.item())
        require_finite(whole_loss, self.global_step)
        earlier, self.examples_seen = self.examples_seen, self.examples_seen + len(batch)
        self.log("train/loss", whole_loss, prog_bar=True, batch_size=len(batch))
        logged = {
            "train/examples": float(self.examples_seen),
            "train/rate": self.learning_rate * self._rate(),
        }
        if self.budget.seconds_in_steps:
            logged["train/examples_per_second"] = earlier / self.budget.seconds_in_steps
        self.log_dict(logged, batch_size=len(batch))
        return loss

    def validation_step(self, batch: Examples, batch_idx: int) -> None:
        def ranks(part: Examples) -> Tensor:
            return filtered_ranks(self.predictor, part, self.true_answers, self.rank_cap).cpu()

        parts = list(batch.batches(math.ceil(len(batch.queries) / self.team.size)))
        self.metrics.update(torch.cat(self.team.map(ranks, parts)).to(self.device))

    def on_validation_epoch_end(self) -> None:
        figures = {name: float(value) for name, value in self.metrics.compute().items()}
        for name, value in figures.items():
            self.log(f"val/{name}", value, prog_bar=name == "mrr")
        mrr: Any = self.metrics["mrr"]
        error = float(mrr.standard_error())
        self.last_validation = figures | {
            "mrr_se": None if math.isnan(error) else error,
            "rank_cap": self.rank_cap,
        }
        self.metrics.reset()

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameter_groups(), lr=self.learning_rate, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self._rate())
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _rate(self) -> float:
        warmup = min(1.0, (self.global_step + 1) / max(1, self.warmup_steps))
        return warmup * (1 - self.budget.spent if self.schedule == "linear" else 1.0)
