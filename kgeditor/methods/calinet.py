"""CaliNet (Dong and others, 2022): trains the slots of an extra FFN on the edits."""

import numpy as np
import torch
from torch import nn

from kgeditor.hypernetwork.losses import descend
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import EditMethod
from kgflat.errors import require_range
from kgflat.models.editable import EditablePredictor
from kgflat.models.extra_ffn import ExtraFFN


class CaliNet(EditMethod, key="calinet"):
    def __init__(
        self, model: EditablePredictor, units: int = 64, rate: float = 3e-4, steps: int = 200
    ) -> None:
        """
        Args:
            units: The FFN's width.
            rate: Adam's, where states and output vectors have length one.
            steps: At most, for each batch of edits.
        """
        super().__init__(model)
        require_range(1, None, units=units)
        require_range(0, None, rate=rate, steps=steps)
        self.rate, self.steps = rate, steps
        width = model.output_vectors()[0].shape[1]
        self.keys = nn.Parameter(torch.randn(units, width))
        self.values = nn.Parameter(torch.zeros(units, width))

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        trace, outputs = Trace.of_edits(model, edits), Outputs.of(model)
        state, vector = (rows.norm(dim=1).mean() for rows in (trace.forks.states, outputs.vectors))
        model.change = descend(
            [self.keys, self.values],
            lambda own: ExtraFFN(own[0] / state, own[0].new_zeros(len(own[0])), own[1] / vector),
            trace,
            outputs,
            [self.rate] * 2,
            self.steps,
        )
