"""The LightningModule that trains a seq2seq predictor."""

import math
from dataclasses import replace
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torchmetrics import MetricCollection

from kgflat.errors import KGFlatError, require_range
from kgflat.evaluation import RANK_CAP, filtered_ranks
from kgflat.graph.queries import AnswerIndex, Examples
from kgflat.metrics import HitsAtK, MeanReciprocalRank
from kgflat.models import Seq2SeqConfig, Seq2SeqPredictor
from kgflat.training.budget import Budget
from kgflat.training.calibration import UNCHECKED_TRUST, calibrate_network
from kgflat.training.data import GraphData

# Small, so that the untrained network does not drown the evidence; at zero it would get no gradient.
_FIRST_NETWORK_WEIGHT = 0.2
_NETWORK_WEIGHT_RATE = 0.01


class CompletionModule(pl.LightningModule):
    """Trains the network of a seq2seq predictor, on top of evidence that was fitted before."""

    predictor: Seq2SeqPredictor
    budget: Budget
    validation: Examples
    true_answers: AnswerIndex
    last_validation: dict[str, Any]

    def __init__(
        self,
        learning_rate: float = 6e-4,
        embedding_rate_scale: float = 100.0,
        warmup_steps: int = 20,
        schedule: Literal["linear", "constant"] = "linear",
        reader_steps: int | None = None,
        embedding_steps: int | None = None,
        **predictor: Any,
    ) -> None:
        """
        Args:
            learning_rate: Adam's peak rate.
            embedding_rate_scale: Multiplies the rate of embeddings and prompts, which in T5 are large.
            warmup_steps: Steps over which the rate rises to its peak.
            schedule: `linear` falls to zero at the end of the budget, be it time, steps or epochs.
            reader_steps: Steps for the evidence's reader. By default they follow the graph and the budget.
            embedding_steps: The same for its embedding.
        """
        super().__init__()
        require_range(0, None, learning_rate=learning_rate, embedding_rate_scale=embedding_rate_scale)
        require_range(
            0, None, warmup_steps=warmup_steps, reader_steps=reader_steps, embedding_steps=embedding_steps
        )
        self.config = Seq2SeqConfig(**predictor)
        self.learning_rate, self.embedding_rate_scale = learning_rate, embedding_rate_scale
        self.warmup_steps, self.schedule = warmup_steps, schedule
        self.reader_steps, self.embedding_steps = reader_steps, embedding_steps
        self.examples_seen = 0

    def prepare(self, data: GraphData, budget: Budget) -> None:
        """Build the predictor for this graph."""
        config = self.config
        if not len(data.validation):
            config = replace(config, embedding_evidence=False)  # nothing could give it a weight
        self.predictor = Seq2SeqPredictor.pretrained(data.graph, config)
        self.validation, self.true_answers, self.budget = data.validation, data.true_answers, budget
        self.rank_cap = min(RANK_CAP, self.predictor.rank_limit or RANK_CAP)
        self.validation_batch_size = self.predictor.batch_size(self.rank_cap)
        hits = {f"hits@{k}": HitsAtK(k) for k in (1, 10) if k <= self.rank_cap}
        self.metrics = MetricCollection({"mrr": MeanReciprocalRank(self.rank_cap), **hits})

    def on_train_start(self) -> None:
        self.predictor.backbone.sparse_gradients = True
        if self.predictor.has_evidence:
            self.predictor.network_weight.data.fill_(_FIRST_NETWORK_WEIGHT)
            self.predictor.trust.fill_(UNCHECKED_TRUST)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        for table in (self.predictor.backbone.embeddings, self.predictor.backbone.head):
            if table is not None and table.grad is None:
                table.grad = torch.zeros_like(table)
        super().backward(loss, *args, **kwargs)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        tables = (self.predictor.backbone.embeddings, self.predictor.backbone.head)
        for parameter in self.parameters():
            if any(parameter is table for table in tables) and parameter.grad is not None:
                parameter.grad.zero_()  # the token tables keep their dense gradients
            else:
                parameter.grad = None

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

    def training_step(self, batch: Examples, batch_idx: int) -> Tensor:
        loss = -self.predictor.log_probs(batch, hide_answers=True).mean()
        if not math.isfinite(loss.item()):
            raise KGFlatError(
                f"the loss is {loss.item()} at step {self.global_step}; lower the learning rate"
            )
        earlier, self.examples_seen = self.examples_seen, self.examples_seen + len(batch)
        self.log("train/loss", loss, prog_bar=True, batch_size=len(batch))
        logged = {
            "train/examples": float(self.examples_seen),
            "train/rate": self.learning_rate * self._rate(),
        }
        if self.budget.seconds_in_steps:
            logged["train/examples_per_second"] = earlier / self.budget.seconds_in_steps
        if self.predictor.has_evidence:
            logged["train/network_weight"] = self.predictor.network_weight.item()
        self.log_dict(logged, batch_size=len(batch))
        return loss

    def on_validation_epoch_start(self) -> None:
        if self.predictor.has_evidence and self.global_step:
            calibrate_network(self.predictor, self.validation)
            self.log("val/trust", self.predictor.trust)

    def validation_step(self, batch: Examples, batch_idx: int) -> None:
        self.metrics.update(filtered_ranks(self.predictor, batch, self.true_answers, self.rank_cap))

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
        predictor, backbone = self.predictor, self.predictor.backbone
        tables = [table for table in (backbone.embeddings, predictor.prompts) if table.numel()]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in backbone.parameters() if p is not backbone.embeddings]},
            {"params": tables, "lr": self.learning_rate * self.embedding_rate_scale},
            {"params": [predictor.network_weight], "lr": _NETWORK_WEIGHT_RATE},
        ]
        optimizer = torch.optim.Adam(groups, lr=self.learning_rate, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: self._rate())
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _rate(self) -> float:
        warmup = min(1.0, (self.global_step + 1) / max(1, self.warmup_steps))
        return warmup * (1 - self.budget.spent if self.schedule == "linear" else 1.0)
