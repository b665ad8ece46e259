"""Mixes the terms of the evidence into a distribution over entities."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.evidence.edges import View
from kgflat.evidence.embedding import Embedding
from kgflat.evidence.likeness import Traits
from kgflat.evidence.reader import Reader

# The share of the mass that is spread evenly, so that the network or an edit can outweigh the rest.
FLOOR = 1e-3
UNTUNED_WEIGHTS = (1.0, 0.0, 0.0)  # the reader alone
LISTED = 1024
_QUERIES_AT_ONCE = 64


class Verdict(NamedTuple):
    mass: Tensor  # [queries, entities], not normalised; none on known answers
    known: Tensor  # [queries, entities]: the answers that training facts give


class Shortlist(NamedTuple):
    """A `Verdict`'s mass in brief."""

    entities: Tensor  # [queries, listed]: the likeliest
    mass: Tensor  # [queries, listed]
    even: Tensor  # [queries]: what every entity has besides


class Evidence(nn.Module):
    """Guesses a query's *new* answers, those that the training facts do not give.

    The logits are a weighted sum of three terms: the reader's, the embedding's, and whether any fact links
    the candidate to the query entity. `weights` is tuned on validation facts, because the embedding knows the
    training facts by heart, and only held-out facts show how often new facts join linked entities.
    """

    weights: Tensor  # [terms]

    def __init__(
        self,
        facts: np.ndarray,
        entities: int,
        relations: int,
        temporal: bool,
        traits: Traits | None,
        embedded: bool,
    ) -> None:
        super().__init__()
        self.reader = Reader(facts, entities, relations, temporal, traits)
        self.embedding = Embedding(entities, 2 * relations) if embedded else None
        self.register_buffer("weights", torch.tensor(UNTUNED_WEIGHTS))

    def forward(
        self, queries: Tensor, hidden_answers: Tensor | None = None, disguised: Tensor | None = None
    ) -> Verdict:
        """What the graph says about queries `[queries, 3]`.

        With `hidden_answers` `[queries]`, each must complete a training fact, and is answered as on a graph
        without that fact. Only the reader can do that, so it then answers alone.
        """
        view = View(self.reader.edges, queries, hidden_answers, disguised)
        logits = self.reader(view)
        if hidden_answers is None:
            for_reader, for_embedding, for_linked = self.weights
            logits *= for_reader
            if for_embedding:
                logits.addcmul_(self._embedding_logits(view), for_embedding)
            logits[view.linked()] += for_linked
        known = _mask(logits, view.known())
        mass = logits.masked_fill_(known, -1e9).softmax(1).add_(FLOOR / logits.shape[1])
        return Verdict(mass.masked_fill_(known, 0), known)

    def shortlist(self, queries: Tensor, hidden_answers: Tensor | None, disguised: Tensor) -> Shortlist:
        """An estimate of the reader's own verdict, at a cost that hardly grows with the entities."""
        edges, parts = self.reader.edges, []
        listed = min(LISTED, edges.entities)
        for rows in torch.arange(len(queries), device=queries.device).split(_QUERIES_AT_ONCE):
            hidden = None if hidden_answers is None else hidden_answers[rows]
            view = View(edges, queries[rows], hidden, disguised[rows])
            # An answer is not given a column for being one, or the list would give it away.
            logits, columns = self.reader.logits(view, including=view.entity)
            assert columns.entities is not None
            logits[columns.cells(*view.known())] = -1e9
            best, column = logits.topk(min(listed, len(columns)))
            mass = (best - columns.weighted(logits).logsumexp(1, keepdim=True)).exp()
            missing = (0, listed - len(mass.T))
            parts.append((F.pad(columns.entities[column], missing), F.pad(mass, missing)))
        entities, mass = map(torch.cat, zip(*parts, strict=True))
        return Shortlist(entities, mass, ((1 - mass.sum(1)).clamp_min(0) + FLOOR) / edges.entities)

    def in_grown_graph(self, queries: Tensor, entities: int) -> Verdict:
        """`forward` where entities and relations were added after training. None of them gets any mass.

        A query about one of them is answered by how often entities answer its relation, if it has facts.
        """
        edges = self.reader.edges
        mass = self.weights.new_zeros(len(queries), entities)
        known = torch.zeros_like(mass, dtype=torch.bool)
        trained = (queries[:, 0] < edges.entities) & (queries[:, 1] < edges.relations)
        if trained.any():
            mass[trained, : edges.entities], known[trained, : edges.entities] = self(queries[trained])
        for relation in queries[~trained, 1].unique():
            counts = edges.target[edges.relation == relation].bincount(minlength=edges.entities)
            rows = ~trained & (queries[:, 1] == relation)
            mass[rows, : edges.entities] = counts / counts.sum().clamp_min(1) + FLOOR / edges.entities
        return Verdict(mass, known)

    def terms(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Each term before its weight, `[terms, queries, entities]`, and the known answers."""
        view = View(self.reader.edges, queries)
        logits = self.reader(view)
        terms = [logits, self._embedding_logits(view), _mask(logits, view.linked())]
        return torch.stack(terms), _mask(logits, view.known())

    def _embedding_logits(self, view: View) -> Tensor:
        if self.embedding is None:
            return self.weights.new_zeros(len(view), view.edges.entities)
        return self.embedding(view.entity, view.relation) * view.familiar[:, None]


def _mask(like: Tensor, cells: tuple[Tensor, Tensor]) -> Tensor:
    mask = torch.zeros_like(like, dtype=torch.bool)
    mask[cells] = True
    return mask
