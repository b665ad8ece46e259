"""The LightningModule that trains a masked predictor."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pytorch_lightning as pl

from kgflat.errors import require_range
from kgflat.models import MaskedConfig, MaskedPredictor
from kgflat.training.data import GraphData
from kgflat.training.module import CompletionModule, Schedule

_PRIOR_RATE = 0.02


class MaskedModule(CompletionModule):
    """Trains a masked predictor."""

    predictor: MaskedPredictor
    # Every step updates every entity's vector, which a small batch does not repay.
    option_defaults: ClassVar[Mapping[str, Any]] = {"data.batch_size": 64}

    def __init__(
        self,
        learning_rate: float = 3e-4,
        embedding_rate_scale: float = 10.0,
        warmup_steps: int = 20,
        schedule: Schedule = "linear",
        train_words: bool = False,
        **settings: Any,
    ) -> None:
        """
        Args:
            learning_rate: Adam's peak rate.
            embedding_rate_scale: Multiplies the rate of the entities' and relations' tokens.
            warmup_steps: Steps over which the rate rises to its peak.
            schedule: `linear` falls to zero at the end of the budget, be it time, steps or epochs.
            train_words: Whether the backbone's word embeddings are trained too, which slows every step.
        """
        super().__init__(learning_rate, warmup_steps, schedule)
        require_range(0, None, embedding_rate_scale=embedding_rate_scale)
        self.config = MaskedConfig(**settings)
        self.embedding_rate_scale, self.train_words = embedding_rate_scale, train_words

    def build_predictor(self, trainer: pl.Trainer, data: GraphData) -> MaskedPredictor:
        device = trainer.strategy.root_device
        progress = trainer.progress_bar_callback is not None and trainer.is_global_zero
        with trainer.precision_plugin.forward_context():
            predictor = MaskedPredictor.pretrained(data.graph, self.config, device, progress)
        predictor.encoder.words.requires_grad_(self.train_words)
        return predictor

    def parameter_groups(self) -> list[dict[str, Any]]:
        predictor = self.predictor
        tokens = [predictor.entities, predictor.relations, predictor.entity_bias]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in predictor.encoder.parameters() if p.requires_grad]},
            # Most entities get a minute gradient in a step, which Adam's usual epsilon would blow up.
            {"params": tokens, "lr": self.learning_rate * self.embedding_rate_scale, "eps": 1e-5},
        ]
        if predictor.prior is not None:
            groups.append({"params": list(predictor.prior.parameters()), "lr": _PRIOR_RATE})
        return groups
