"""What counting the training facts says about a query. An encoder needs many epochs to learn as much."""

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.graph import Graph
from kgflat.graph.queries import distinct, examples_of
from kgflat.ragged import pick, spread

_SMOOTHING = 0.1  # the count of an entity that never answers the relation


class Prior(nn.Module):
    """Two terms for each directed relation: an answer's weighted log-frequency, and one for loops."""

    answers: Tensor
    counts: Tensor
    starts: Tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._entities, relations = len(graph.entities), 2 * len(graph.relations)
        entity, directed, _, answer = examples_of(distinct(graph.train)).T
        pairs, counts = np.unique(directed * self._entities + answer, return_counts=True)
        starts = np.searchsorted(pairs, np.arange(relations + 1) * self._entities)
        tables = {"answers": pairs % self._entities, "counts": counts.astype(np.float32), "starts": starts}
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        self.frequency_weight = nn.Parameter(torch.ones(relations))
        # An entity's text is most like its own, so without this term it would be its own first answer.
        loops = np.bincount(directed, entity == answer, relations) + _SMOOTHING
        share = loops / (np.bincount(directed, minlength=relations) + 1)
        self.loop_logit = nn.Parameter(torch.from_numpy(np.log(share)).float())

    def forward(self, queries: Tensor, hidden: tuple[Tensor, Tensor] | None) -> Tensor:
        """Logits `[queries, entities]`. The `hidden` pairs of query and answer are not counted."""
        logits = self.counts.new_zeros(len(queries), self._entities)
        entity, directed, _ = queries.T
        # Relations and entities that were added after training have no terms.
        rows = (directed < len(self.loop_logit)).nonzero()[:, 0]
        first = self.starts[directed[rows]]
        row, place = spread(self.starts[directed[rows] + 1] - first)
        query, item = pick(rows, row), pick(first, row) + place
        answer, counts = pick(self.answers, item), pick(self.counts, item)
        if hidden is not None:
            counts = counts - logits.index_put(hidden, logits.new_ones(()))[query, answer]
        weights = pick(self.frequency_weight, pick(directed, query))
        logits.index_put_((query, answer), weights * (counts / _SMOOTHING).log1p())
        rows = rows[entity[rows] < self._entities]
        return logits.index_put_((rows, entity[rows]), pick(self.loop_logit, directed[rows]), accumulate=True)
