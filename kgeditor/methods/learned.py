"""The methods that are meta-trained."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from kgeditor.hypernetwork.condition import edit_texts
from kgeditor.hypernetwork.losses import Change
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import EditMethod
from kgflat.models.editable import EditablePredictor


class LearnedMethod(EditMethod):
    """`kgeditor fit` trains its parameters through `forward`, which turns edits into a change."""

    @abstractmethod
    def forward(self, texts: list[Tensor], trace: Trace, outputs: Outputs) -> Change:
        """For edits with these token embeddings, each `[tokens, width]`, and this trace."""

    def calibrate(self, states: Tensor, vectors: Tensor) -> None:
        """Adapt to the scale of a backbone's states `[forks, width]` and output vectors, before training."""

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        with torch.no_grad():
            model.change = self(edit_texts(model, edits), Trace.of_edits(model, edits), Outputs.of(model))
