"""The LightningModule that trains a seq2seq predictor."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from kgflat.errors import require_range
from kgflat.graph.queries import Examples, distinct, sample
from kgflat.models import Seq2SeqConfig, Seq2SeqPredictor
from kgflat.training.calibration import UNCHECKED_TRUST, calibrate_evidence, calibrate_network
from kgflat.training.data import GraphData
from kgflat.training.evidence import embedding_steps, fit_embedding, fit_reader, reader_steps
from kgflat.training.module import CompletionModule, Schedule
from kgflat.training.supervisor import StopRequestedError, SupervisedStage, Supervisor

# Small, so that the untrained network does not drown the evidence; at zero it would get no gradient.
_FIRST_NETWORK_WEIGHT = 0.2
_NETWORK_WEIGHT_RATE = 0.01
# Of the time that is left when each begins, at most. A second buys more from them than from the network.
_EMBEDDING_SHARE, _READER_SHARE = 0.2, 0.7
_EVIDENCE_STEPS_PER_STEP = 5  # at most, under a limit on the network's steps
_HASTY_QUERIES = 100  # to calibrate on, when training is told to stop


class Seq2SeqModule(CompletionModule):
    """Trains the network of a seq2seq predictor, on top of evidence that was fitted before."""

    predictor: Seq2SeqPredictor

    def __init__(
        self,
        learning_rate: float = 6e-4,
        embedding_rate_scale: float = 100.0,
        warmup_steps: int = 20,
        schedule: Schedule = "linear",
        reader_steps: int | None = None,
        embedding_steps: int | None = None,
        **settings: Any,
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
        super().__init__(learning_rate, warmup_steps, schedule)
        require_range(0, None, embedding_rate_scale=embedding_rate_scale)
        require_range(0, None, reader_steps=reader_steps, embedding_steps=embedding_steps)
        self.config = Seq2SeqConfig(**settings)
        self.embedding_rate_scale = embedding_rate_scale
        self.reader_steps, self.embedding_steps = reader_steps, embedding_steps

    def build_predictor(self, trainer: pl.Trainer, data: GraphData) -> Seq2SeqPredictor:
        config = self.config
        if not len(data.validation):
            config = replace(config, embedding_evidence=False)  # nothing could give it a weight
        return Seq2SeqPredictor.pretrained(data.graph, config)

    def adapted_options(self) -> dict[str, Any]:
        names = ("description_tokens", "decoder_layers", "embedding_evidence")
        return {name: getattr(self.predictor.config, name) for name in names}

    def parameter_groups(self) -> list[dict[str, Any]]:
        predictor, backbone = self.predictor, self.predictor.backbone
        tables = [table for table in (backbone.embeddings, predictor.prompts) if table.numel()]
        return [
            {"params": [p for p in backbone.parameters() if p is not backbone.embeddings]},
            {"params": tables, "lr": self.learning_rate * self.embedding_rate_scale},
            {"params": [predictor.network_weight], "lr": _NETWORK_WEIGHT_RATE},
        ]

    def fit_evidence(self, trainer: pl.Trainer, data: GraphData, supervisor: Supervisor) -> None:
        assert self.predictor.evidence is not None
        evidence, facts = self.predictor.evidence.to(trainer.strategy.root_device), distinct(data.graph.train)

        def stage(title: str, given_steps: int | None, usual_steps: int, share: float) -> SupervisedStage:
            if trainer.max_steps > 0:
                usual_steps = min(usual_steps, _EVIDENCE_STEPS_PER_STEP * trainer.max_steps)
            return supervisor.stage(title, usual_steps if given_steps is None else given_steps, share)

        def calibrate(validation: Examples) -> None:
            if len(validation):
                calibrate_evidence(evidence, validation, self.team)

        try:
            if evidence.embedding is not None:
                steps = embedding_steps(len(facts))
                embedding_stage = stage("Embedding", self.embedding_steps, steps, _EMBEDDING_SHARE)
                fit_embedding(evidence.embedding, facts, embedding_stage)
            steps = reader_steps(len(facts), data.graph.timeline is not None)
            fit_reader(evidence.reader, facts, stage("Reader", self.reader_steps, steps, _READER_SHARE))
        except StopRequestedError:
            # Or the model that is left behind would make no use of its embedding.
            queries = np.arange(len(data.validation.queries))
            calibrate(data.validation.take(sample(queries, _HASTY_QUERIES, seed=0)))
            raise
        calibrate(data.validation)

    def setup(self, stage: str) -> None:
        if self.predictor.evidence is not None:
            self.predictor.evidence.requires_grad_(False)  # or DDP would exchange its tables at every step

    def on_train_start(self) -> None:
        self.predictor.backbone.sparse_gradients = True
        if self.predictor.has_evidence and not self.global_step:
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

    def training_step(self, batch: Examples, batch_idx: int) -> Tensor:
        if self.predictor.has_evidence:
            self.log("train/network_weight", self.predictor.network_weight.item(), batch_size=len(batch))
        return super().training_step(batch, batch_idx)

    def on_validation_epoch_start(self) -> None:
        if self.predictor.has_evidence and self.global_step:
            calibrate_network(self.predictor, self.validation, self.team)
            self.log("val/trust", self.predictor.trust)
