"""The LightningModule that meta-trains an editor."""

from typing import Any, Literal

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from kgeditor.hypernetwork.data import EditData, Lesson
from kgeditor.hypernetwork.losses import Losses
from kgeditor.hypernetwork.traces import Outputs
from kgeditor.methods import LearnedMethod
from kgflat.errors import require_finite, require_range
from kgflat.models.editable import EditablePredictor
from kgflat.training.budget import Budget

_WARMUP_STEPS = 20


class MetaTraining(pl.LightningModule):
    """Minimises the new answers' cross-entropy, while a Lagrange multiplier holds a KL divergence in bounds.

    The base model is no submodule of this one, so no optimiser can reach it.
    """

    editor: LearnedMethod

    def __init__(
        self,
        optimizer: Literal["adam", "rmsprop"] = "adam",
        learning_rate: float = 1e-3,
        margin: float = 1e-3,
        multiplier_rate: float = 0.01,
    ) -> None:
        """
        Args:
            optimizer: The paper's is `rmsprop`.
            learning_rate: Its peak, from which it falls to zero by the end of the budget.
            margin: The KL divergence that is allowed on a locality query.
            multiplier_rate: The Lagrange multiplier's learning rate.
        """
        super().__init__()
        require_range(0, None, learning_rate=learning_rate, margin=margin, multiplier_rate=multiplier_rate)
        self.optimizer_name, self.learning_rate = optimizer, learning_rate
        self.margin, self.multiplier_rate = margin, multiplier_rate
        self.multiplier = nn.Parameter(torch.ones(()))

    def prepare(
        self, editor: LearnedMethod, model: EditablePredictor, data: EditData, budget: Budget
    ) -> None:
        """Take on an editor for this model, once `data` is prepared."""
        self.editor, self._outputs, self._budget = editor.to(model.device), Outputs.of(model), budget
        editor.calibrate(data.sample_states(), self._outputs.vectors)

    def losses(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """The cross-entropy and the KL divergence."""
        losses = Losses(self.editor(lesson.texts, lesson.edits, self._outputs), self._outputs)
        surprise = torch.stack([trace.queries * losses.surprise(trace) for trace in lesson.asked]).sum()
        return surprise / sum(trace.queries for trace in lesson.asked), losses.divergence(lesson.locality)

    def training_step(self, batch: Lesson, batch_idx: int) -> Tensor:
        self.multiplier.data.clamp_(min=0)
        surprise, divergence = self.losses(batch)
        loss = surprise + self.multiplier * (divergence - self.margin)
        require_finite(loss.item(), self.global_step)
        self.log_dict({"train/cross_entropy": surprise, "train/kl": divergence}, prog_bar=True, batch_size=1)
        self.log("train/multiplier", self.multiplier, batch_size=1)
        return loss

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [
            {"params": list(self.editor.parameters())},
            {"params": [self.multiplier], "lr": self.multiplier_rate, "maximize": True},
        ]
        optimizer = (
            torch.optim.Adam(groups, lr=self.learning_rate, fused=True)
            if self.optimizer_name == "adam"
            else torch.optim.RMSprop(groups, lr=self.learning_rate, foreach=True)
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(1.0, (step + 1) / _WARMUP_STEPS) * (1 - self._budget.spent)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
