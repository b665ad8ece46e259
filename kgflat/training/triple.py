"""The LightningModule that trains a triple-scoring predictor."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.errors import require_range
from kgflat.graph.queries import Examples
from kgflat.models import TripleConfig, TriplePredictor
from kgflat.training.data import GraphData
from kgflat.training.module import CompletionModule, Schedule


class TripleModule(CompletionModule):
    """Trains a triple-scoring predictor to tell training facts from the same with a random answer."""

    predictor: TriplePredictor
    # Answers share no pass, and validating on every entity would take longer than training.
    option_defaults: ClassVar[Mapping[str, Any]] = {"data.max_answers": 1, "data.validation_queries": 0}

    def __init__(
        self,
        learning_rate: float = 1e-4,
        warmup_steps: int = 20,
        schedule: Schedule = "linear",
        negatives: int = 3,
        **settings: Any,
    ) -> None:
        """
        Args:
            learning_rate: Adam's peak rate.
            warmup_steps: Steps over which the rate rises to its peak.
            schedule: `linear` falls to zero at the end of the budget, be it time, steps or epochs.
            negatives: How many false facts are drawn for each true one.
        """
        super().__init__(learning_rate, warmup_steps, schedule)
        require_range(1, None, negatives=negatives)
        self.config, self.negatives = TripleConfig(**settings), negatives

    def build_predictor(self, trainer: pl.Trainer, data: GraphData) -> TriplePredictor:
        predictor = TriplePredictor.pretrained(data.graph, self.config)
        predictor.encoder.words.requires_grad_(False)
        return predictor

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [parameter for parameter in self.predictor.parameters() if parameter.requires_grad]}
        ]

    def loss(self, batch: Examples) -> Tensor:
        predictor, owners = self.predictor, np.tile(batch.owners, 1 + self.negatives)
        drawn = torch.randint(len(predictor.graph.entities), (self.negatives * len(batch),)).numpy()
        answers = np.append(batch.answers, drawn)
        is_true = predictor.known.mask(batch.queries)[owners, answers]  # a drawn answer may be a true one
        logits = predictor.logits(np.column_stack([batch.queries[owners], answers]))
        return F.binary_cross_entropy_with_logits(logits, predictor.tensor(is_true).float())
