"""Reads an edit's text into the vector on which a generator is conditioned."""

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.graph.edits import NO_ANSWER
from kgflat.models.editable import EditablePredictor
from kgflat.text import Wording

_HIDDEN = 128


def edit_texts(model: EditablePredictor, edits: np.ndarray) -> list[Tensor]:
    """For each edit, the token embeddings of its old answer, its new one and its query, `[tokens, width]`."""
    graph, parts = model.graph, []
    for (_, directed, _, new, old), known in zip(
        edits.tolist(), model.wordings(edits[:, 0].tolist()), strict=True
    ):
        answers = ("" if entity == NO_ANSWER else graph.entity_names[entity] for entity in (old, new))
        relation = Wording(graph.relation_names[directed // 2])
        parts += [*map(Wording, answers), *([relation, known] if directed % 2 else [known, relation])]
    # A row of zeros ends each part.
    vectors = [nn.functional.pad(part, (0, 0, 0, 1)) for part in model.input_vectors(parts)]
    return [torch.cat(vectors[start : start + 4]) for start in range(0, len(vectors), 4)]


class Condition(nn.Module):
    """A bidirectional LSTM over the backbone's own token embeddings, which stay frozen."""

    def __init__(self, model: EditablePredictor, width: int) -> None:
        super().__init__()
        (text,) = model.input_vectors([Wording("")])
        self.lstm = nn.LSTM(text.shape[1], _HIDDEN, bidirectional=True, batch_first=True)
        self.output = nn.Sequential(nn.Linear(2 * _HIDDEN, width), nn.Tanh())

    def forward(self, texts: list[Tensor]) -> Tensor:
        """`[edits, width]`."""
        # One text at a time: packed sequences take a slow path on the CPU, and padding would let an edit's
        # condition depend on the others.
        states = [
            self.lstm(nn.functional.layer_norm(text, text.shape[1:])[None])[1][0].flatten() for text in texts
        ]
        return self.output(torch.stack(states))
