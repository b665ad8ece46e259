"""A table of exact inputs, in one direction. It is no rival: it shows what the metrics reward."""

from collections import defaultdict

import numpy as np
import torch

from kgeditor.methods.base import EditMethod
from kgeditor.slots.values import solve, wishes_of
from kgflat.models.editable import EditablePredictor
from kgflat.models.slots import Fired


class Lookup(EditMethod, key="lookup"):
    both_directions = False

    def __init__(self, model: EditablePredictor) -> None:
        super().__init__(model)
        model.require_competing_answers()

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        places, offsets = solve(model, wishes_of(edits))
        branches, table = model.paths[places[:, 3], places[:, 4]].tolist(), defaultdict(list)
        inputs = _inputs(model, places[:, :3].numpy())
        for key, branch, offset in zip(inputs, branches, offsets.tolist(), strict=True):
            table[key].append((branch, offset))

        def consult(queries: np.ndarray) -> Fired | None:
            # Namesakes read the same, and a branch takes only one offset.
            found = {
                (query, branch): offset
                for query, key in enumerate(_inputs(model, queries))
                for branch, offset in table.get(key, ())
            }
            if not found:
                return None
            query, branch = torch.tensor(list(found), device=model.device).T
            return Fired(query, branch, torch.tensor(list(found.values()), device=model.device))

        model.change = consult


def _inputs(model: EditablePredictor, queries: np.ndarray) -> list[tuple[object, ...]]:
    texts = model.input_vectors(model.read_as(queries[:, 0].tolist()))
    return [
        (text.cpu().numpy().tobytes(), *rest)
        for text, rest in zip(texts, queries[:, 1:].tolist(), strict=True)
    ]
