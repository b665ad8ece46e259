"""The LightningModule that trains a user's own predictor."""

import inspect
from typing import Any

import pytorch_lightning as pl

from kgflat.errors import KGFlatError
from kgflat.models import LinkPredictor
from kgflat.training.data import GraphData
from kgflat.training.module import CompletionModule, Schedule


class OwnModule(CompletionModule):
    """Trains all the parameters of the class that `--model.predictor` names."""

    kind: type[LinkPredictor]

    def __init__(
        self,
        learning_rate: float = 1e-3,
        warmup_steps: int = 20,
        schedule: Schedule = "linear",
        settings: dict[str, Any] | None = None,
    ) -> None:
        """
        Args:
            learning_rate: Adam's peak rate.
            warmup_steps: Steps over which the rate rises to its peak.
            schedule: `linear` falls to zero at the end of the budget, be it time, steps or epochs.
            settings: For the predictor's constructor, after the graph.
        """
        super().__init__(learning_rate, warmup_steps, schedule)
        self.settings = settings or {}

    def build_predictor(self, trainer: pl.Trainer, data: GraphData) -> LinkPredictor:
        try:
            inspect.signature(self.kind).bind(data.graph, **self.settings)
        except TypeError as error:
            raise KGFlatError(f"the settings do not suit {self.kind.__name__}: {error}") from None
        return self.kind.create(data.graph, self.settings)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.predictor.parameters())}]
