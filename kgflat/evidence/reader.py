"""Combines what paths and text say about the candidates into one logit for each entity."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.evidence import paths
from kgflat.evidence.background import PROFILE_WIDTH, Background
from kgflat.evidence.columns import Columns
from kgflat.evidence.edges import Edges, View
from kgflat.evidence.likeness import Likeness, Traits
from kgflat.evidence.paths import Contemporaries, Peers, Projection, Reached, Walks
from kgflat.evidence.weights import RANK, LogWeights
from kgflat.ragged import pick
from kgflat.sizes import is_large

HIDDEN = 32
_DIRECT_CHANNELS = 32  # direct edges say most, so they are weighed in more ways than longer walks
_FOCUS = 0.2  # an example counts by its probability to this power: a hopeless one cannot raise the MRR


class Reader(nn.Module):
    """Guesses a query's new answers from the facts around it, and from the entities' text if it is given."""

    def __init__(
        self, facts: np.ndarray, entities: int, relations: int, temporal: bool, traits: Traits | None
    ) -> None:
        super().__init__()
        self.edges = Edges(facts, entities, relations, temporal)
        directed = self.edges.relations
        self.relation_vectors = nn.Parameter(0.2 * torch.randn(directed, RANK))
        self.unfamiliar_vectors = nn.Parameter(0.2 * torch.randn(2, RANK))  # one for each direction
        self.background = Background(directed)
        features: list[Walks | Peers | Contemporaries] = [
            Walks(directed, temporal, paths.HOP_BUDGETS[:1], _DIRECT_CHANNELS),
            Walks(directed, temporal, paths.HOP_BUDGETS),
            Peers(directed, temporal),
            *([Contemporaries(directed)] if temporal else []),
        ]
        self.features = nn.ModuleList(features)
        self.likeness = None if traits is None else Likeness(traits, directed, temporal)
        width = 1 + sum(part.width for part in features) + (self.likeness.width if self.likeness else 0)
        self.from_features = Projection(width, HIDDEN)
        self.from_standing = nn.Linear(3 + (traits is not None), HIDDEN, bias=False)
        self.from_query = nn.Linear(RANK + PROFILE_WIDTH, HIDDEN)
        self.output = nn.Linear(HIDDEN, 1, bias=False)
        with torch.no_grad():
            # Untrained, the first unit already prefers candidates with many paths.
            self.from_features.layer.weight[0], self.from_query.bias[0], self.output.weight[0, 0] = 0.1, 1, 1

    @property
    def disguise_rate(self) -> float:
        """How often training treats a relation as one without facts: more, the more such relations exist."""
        return min(0.5, 10 * float((self.edges.relation_size == 0).float().mean()))

    def forward(self, view: View) -> Tensor:
        """Logits `[queries, entities]`."""
        return self.logits(view)[0]

    def logits(self, view: View, including: Tensor | None = None) -> tuple[Tensor, Columns]:
        """Logits `[queries, columns]`, by default for all entities.

        Given entities to include: only for those, the candidates that any query reaches, and a sample.
        """
        asked = self._asked(view)
        itself = Reached(view.queries, view.entity, asked.new_ones(len(view), 1))
        blocks = [itself, *(block for part in self.features for block in part(view, asked))]
        if self.likeness is not None:
            alike, cosine = self.likeness(view, asked)
            blocks += alike
        chosen = None if including is None else [including, *(block.entity for block in blocks)]
        columns = Columns(self.edges.entities, chosen)
        logits, frequency, profile = self.background(view, asked, columns)
        if self.likeness is not None:
            logits = logits.add_(self.likeness.suited(view, asked, columns))

        query, entity, hidden = self.from_features(
            view, blocks, self.from_query(torch.cat([asked, profile], 1))
        )
        column = columns.of(entity)
        cells = query * len(columns) + column
        standing = [
            view.leaving(query, entity).size.log1p(),
            pick(logits.detach().flatten(), cells) - pick(columns.mean(logits.detach()), query),
            pick(frequency.flatten(), cells),
        ]
        if self.likeness is not None:
            standing.append(16 * self.likeness.cosines(view, query, entity, cosine))
        hidden = hidden.add_(self.from_standing(0.25 * torch.stack(standing, dim=1))).relu_()
        return logits.index_put_((query, column), self.output(hidden)[:, 0], accumulate=True), columns

    def loss(self, queries: Tensor, answers: Tensor, disguised: Tensor) -> Tensor:
        """The weighted cross-entropy of training facts, each hidden from its own query."""
        view = View(self.edges, queries, answers, disguised)
        logits, columns = self.logits(view, answers if is_large(self.edges.entities) else None)
        # Weighted so, the best logits are the true ones over (1 - focus). The reader's own stay true.
        logits = columns.weighted(logits / (1 - _FOCUS))
        logits[columns.cells(*view.known())] = -1e9
        losses = nn.functional.cross_entropy(logits, columns.of(answers), reduction="none")
        return (losses * (-_FOCUS * losses.detach()).exp()).mean()

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For AdamW. An entry of a table is seldom touched, so it must move further each time."""
        layers = [p for layer in self.modules() if isinstance(layer, nn.Linear) for p in layer.parameters()]
        factors = [table.factors for table in self.modules() if isinstance(table, LogWeights)]
        others = [p for p in self.parameters() if all(p is not other for other in layers + factors)]
        return [
            {"params": layers, "lr": 0.01, "weight_decay": 0.0},
            # Decay pulls a rare pair of relations back to what holds for all pairs.
            {"params": factors, "lr": 0.03, "weight_decay": 0.2},
            {"params": others, "lr": 0.03, "weight_decay": 0.0},
        ]

    def _asked(self, view: View) -> Tensor:
        """A vector for each query's relation, `[queries, rank]`."""
        own, stand_in = self.relation_vectors[view.relation], self.unfamiliar_vectors[view.relation % 2]
        asked = torch.where(view.familiar[:, None], own, stand_in)
        return asked if self.likeness is None else asked + self.likeness.asked(view.relation)
