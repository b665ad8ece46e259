"""The method behind `Editor`, under the benchmark's interface."""

import numpy as np
import torch
from torch import nn

from kgeditor.methods.base import EditMethod
from kgeditor.slots.key_space import learn_keys
from kgeditor.slots.reviser import Reviser
from kgeditor.slots.values import wishes_of
from kgflat.models.editable import EditablePredictor
from kgflat.models.keys import WIDTH, table_rows


class GatedSlots(EditMethod, key="slots"):
    """Learns only its key space, and that from the graph's text: it never sees a training edit."""

    def __init__(self, model: EditablePredictor) -> None:
        super().__init__(model)
        model.require_competing_answers()
        rows = table_rows(len(model.trained_graph.entities))
        self.key_table = nn.Parameter(torch.zeros(rows, WIDTH), requires_grad=False)
        self._reviser: Reviser | None = None

    def learn(self, model: EditablePredictor, progress: bool = True) -> None:
        self.key_table.data = learn_keys(model, progress).table

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        if self._reviser is None or self._reviser.model is not model:
            if model.key_table is None:
                model.key_table = self.key_table.data.cpu()
            self._reviser = Reviser(model, progress=False)
        self._reviser.grant(wishes_of(edits), edits[:, :3])
