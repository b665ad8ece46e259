"""Fine-tuning: trains a copy of all the network's layers on the edits."""

import numpy as np

from kgeditor.hypernetwork.losses import descend
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import EditMethod
from kgflat.errors import require_range
from kgflat.models.editable import EditablePredictor
from kgflat.models.patch import Patch


class FineTune(EditMethod, key="finetune"):
    def __init__(self, model: EditablePredictor, rate: float = 0.001, steps: int = 50) -> None:
        """
        Args:
            rate: Adam's, as a share of each tensor's typical size, which differs widely between backbones.
            steps: At most, for each batch of edits.
        """
        super().__init__(model)
        require_range(0, None, rate=rate, steps=steps)
        self.rate, self.steps = rate, steps
        # The token tables, which lie outside the layers, are also the output vectors.
        self.names = [name for name, _ in model.network.named_parameters() if "." in name]
        self.size = sum(model.network.get_parameter(name).numel() for name in self.names)

    @property
    def trained_parameters(self) -> int:
        return self.size

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        """Outside `applied`, it goes on from the weights that earlier edits left."""
        weights = [model.network.get_parameter(name).detach() for name in self.names]
        model.change = descend(
            weights if model.patch is None else [model.patch.weights[name] for name in self.names],
            lambda tensors: Patch(dict(zip(self.names, tensors, strict=True))),
            Trace.of_edits(model, edits),
            Outputs.of(model),
            [self.rate * float(weight.abs().mean()) for weight in weights],
            self.steps,
        )
