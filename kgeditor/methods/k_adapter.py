"""K-Adapter (Wang and others, 2021): trains adapter blocks beside the frozen layers on the edits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kgeditor.hypernetwork.losses import descend
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import EditMethod, last_sites
from kgflat.errors import require_range
from kgflat.models.editable import EditablePredictor
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.patch import Patch


class KAdapter(EditMethod, key="k-adapter"):
    def __init__(
        self,
        model: EditablePredictor,
        layers: int = 3,
        units: int = 64,
        rate: float = 1e-5,
        steps: int = 50,
    ) -> None:
        """
        Args:
            layers: How many of the last layers get an adapter.
            units: Each one's width.
            rate: Adam's, where states have length one.
            steps: At most, for each batch of edits.
        """
        super().__init__(model)
        require_range(1, None, units=units)
        require_range(0, None, rate=rate, steps=steps)
        self.sites, self.rate, self.steps = last_sites(model, layers), rate, steps
        shape = (len(self.sites), units, model.output_vectors()[0].shape[1])
        self.keys, self.values = nn.Parameter(torch.randn(shape)), nn.Parameter(torch.zeros(shape))

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        trace, outputs = Trace.of_edits(model, edits), Outputs.of(model)
        model.change = descend(
            [self.keys, self.values], self._patch, trace, outputs, [self.rate] * 2, self.steps
        )

    def _patch(self, own: Sequence[Tensor]) -> Patch:
        ffns = (ExtraFFN(keys, keys.new_zeros(len(keys)), values) for keys, values in zip(*own, strict=True))
        return Patch(adapters=dict(zip(self.sites, ffns, strict=True)))
