"""Combines the features of the training graph into a distribution over entities."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.evidence.background import PROFILE_WIDTH, Background
from kgflat.evidence.edges import Edges, View
from kgflat.evidence.paths import Peers, Reached, Walks
from kgflat.evidence.weights import RANK
from kgflat.ragged import pick

FLOOR = 1e-3  # the share of the mass that is spread evenly, so that the network can outweigh the rest
HIDDEN = 32


class Verdict(NamedTuple):
    mass: Tensor  # [queries, entities], not normalised; none on known answers
    known: Tensor  # [queries, entities]: the answers that training facts give
    informed: Tensor  # [queries]: where false, the mass is even


class Evidence(nn.Module):
    """Guesses a query's *new* answers, those that the training facts do not give, from the facts around it.

    Queries are `[queries, 3]`. With `hidden_answers` `[queries]`, each must complete a training fact, and is
    answered as on a graph without that fact. Otherwise the model would learn to copy.
    """

    def __init__(self, facts: np.ndarray, entities: int, relations: int, temporal: bool) -> None:
        super().__init__()
        self.edges = Edges(facts, entities, relations)
        directed = self.edges.relations
        self.relation_vectors = nn.Parameter(0.2 * torch.randn(directed, RANK))
        self.background = Background(directed)
        self.walks = Walks(directed, temporal)
        self.peers = Peers(directed, temporal)
        self.from_features = nn.Linear(Walks.width + Peers.width + 4, HIDDEN + 1)
        self.from_query = nn.Linear(RANK + PROFILE_WIDTH, HIDDEN + 1)
        self.output = nn.Linear(HIDDEN, 1, bias=False)
        with torch.no_grad():
            # The last unit bypasses the MLP. Untrained, it already prefers candidates with many paths.
            self.from_features.weight[HIDDEN] = 0.1

    @property
    def mute_rate(self) -> float:
        """How often training should withhold the evidence: more, the more relations have no facts."""
        return min(0.5, 10 * float((self.edges.relation_size == 0).float().mean()))

    def forward(
        self, queries: Tensor, hidden_answers: Tensor | None = None, muted: Tensor | None = None
    ) -> Verdict:
        """What the graph says. It says nothing for `muted` `[queries]`, or for a relation with no facts."""
        view = View(self.edges, queries, hidden_answers)
        logits, known = self._logits(view)
        informed = view.relation_has_facts() if muted is None else view.relation_has_facts() & ~muted
        mass = logits.softmax(1) * informed[:, None] + FLOOR / self.edges.entities
        return Verdict(mass.masked_fill_(known, 0), known, informed)

    def loss(self, queries: Tensor, answers: Tensor) -> Tensor:
        """The mean cross-entropy of training facts, each hidden from its own query."""
        return nn.functional.cross_entropy(self._logits(View(self.edges, queries, answers))[0], answers)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Adam's rates: an entry of a table is seldom touched, so it must move further each time."""
        layers = [p for layer in self.modules() if isinstance(layer, nn.Linear) for p in layer.parameters()]
        tables = [p for p in self.parameters() if all(p is not other for other in layers)]
        return [{"params": tables, "lr": 0.03}, {"params": layers, "lr": 0.01}]

    def _logits(self, view: View) -> tuple[Tensor, Tensor]:
        asked = self.relation_vectors[view.relation]
        logits, frequency, profile = self.background(view, asked)
        itself = Reached(view.queries, view.entity, asked.new_ones(len(view), 1))
        blocks = [itself, *self.walks(view, asked), *self.peers(view, asked)]

        entities = self.edges.entities
        keys = [block.query * entities + block.entity for block in blocks]
        candidates, rows = torch.unique(torch.cat(keys), return_inverse=True)  # cells of the logits
        query = candidates // entities
        columns = [
            asked.new_zeros(len(candidates), block.features.shape[1]).index_copy_(0, row, block.features)
            for block, row in zip(blocks, rows.split([len(key) for key in keys]), strict=True)
        ]
        standing = [
            view.leaving(query, candidates % entities).size.log1p(),
            pick(frequency.flatten(), candidates),
            pick(logits.detach().flatten(), candidates) - pick(logits.detach().mean(1), query),
        ]
        features = torch.cat([*columns, 0.25 * torch.stack(standing, dim=1)], dim=1)
        hidden = self.from_features(features) + pick(self.from_query(torch.cat([asked, profile], 1)), query)
        inner, direct = hidden.split([HIDDEN, 1], dim=1)
        logits = logits.flatten().index_add(0, candidates, (self.output(inner.relu()) + direct)[:, 0])

        known = self._known(view)
        return logits.view_as(known).masked_fill(known, -1e9), known

    def _known(self, view: View) -> Tensor:
        query, edge = view.follow(view.along(view.queries, view.entity, view.relation))
        known = torch.zeros(len(view), self.edges.entities, dtype=torch.bool, device=query.device)
        same_time = self.edges.tick[edge] == view.tick[query]
        known[query[same_time], self.edges.target[edge[same_time]]] = True
        return known
