"""The training facts as directed edges, and a view of them in which each query has one fact hidden."""

from copy import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.graph.queries import distinct, examples_of
from kgflat.ragged import pick, spread, sum_by


class Chronicle(nn.Module):
    """Another order of the edges: by a group, such as their source, and within it by time."""

    ticks: Tensor  # the distinct ones, sorted
    key: Tensor  # [edges], sorted
    edge: Tensor  # [edges]: the position in `Edges` of each place here
    place: Tensor  # [edges]: the inverse of that

    def __init__(self, group: np.ndarray, tick: np.ndarray) -> None:
        super().__init__()
        ticks, moment = np.unique(tick, return_inverse=True)
        key = group * len(ticks) + moment
        edge = key.argsort(kind="stable")
        _keep(self, ticks=ticks, key=key[edge], edge=edge, place=edge.argsort())

    def find(self, group: Tensor, tick: Tensor, after: bool) -> Tensor:
        """The place where each group's edges of that tick start or, with `after`, end."""
        moment = torch.searchsorted(self.ticks, tick, right=after)
        return torch.searchsorted(self.key, group * len(self.ticks) + moment)


class Edges(nn.Module):
    """Every fact in both directions, sorted by (source, directed relation, target, tick).

    A *bundle* is the run of edges that share a source and a directed relation.
    """

    source: Tensor  # [edges], like the next three
    relation: Tensor
    target: Tensor
    tick: Tensor
    source_offsets: Tensor  # [entities + 1], into the edges
    bundle_key: Tensor  # [bundles + 1], sorted; the last is a sentinel
    bundle_offsets: Tensor  # [bundles + 2], into the edges
    bundle_relation: Tensor  # [bundles]
    first_bundle: Tensor  # [entities + 1]
    relation_size: Tensor  # [directed relations]

    def __init__(self, facts: np.ndarray, entities: int, relations: int, temporal: bool = False) -> None:
        super().__init__()
        self.entities, self.relations, self.temporal = entities, 2 * relations, temporal
        source, relation, target, tick = distinct(examples_of(facts).take([0, 1, 3, 2], axis=1)).T.copy()
        keys = source * self.relations + relation
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        keys = keys[starts]
        arrays = {
            "source": source,
            "relation": relation,
            "target": target,
            "tick": tick,
            "source_offsets": source.searchsorted(np.arange(entities + 1)),
            "bundle_key": np.append(keys, entities * self.relations),
            "bundle_offsets": np.append(starts, [len(source), len(source)]),
            "bundle_relation": relation[starts],
            "first_bundle": keys.searchsorted(np.arange(entities + 1) * self.relations),
            "relation_size": np.bincount(relation, minlength=self.relations),
        }
        _keep(self, **arrays)
        if temporal:
            self.duration = int(tick.max()) - int(tick.min()) if len(tick) else 0
            self.by_source, self.overall = Chronicle(source, tick), Chronicle(0 * source, tick)

    def of_other_facts(self, facts: np.ndarray) -> Edges:
        """The edges of other facts about the same entities and relations."""
        return Edges(facts, self.entities, self.relations // 2, self.temporal).to(self.target.device)

    def bundle(self, entity: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Where these bundles start and end. One that does not exist is empty."""
        key = entity * self.relations + relation
        index = torch.searchsorted(self.bundle_key, key)
        exists = pick(self.bundle_key, index) == key
        return pick(self.bundle_offsets, index), pick(self.bundle_offsets, index + exists)

    def bundles(self, entities: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Where the bundles of these entities, or all, start; and each one's directed relation and size."""
        if entities is None:
            return self.first_bundle[:-1], self.bundle_relation, self.bundle_offsets.diff()[:-1]
        first = pick(self.first_bundle, entities)
        counts = pick(self.first_bundle, entities + 1) - first
        owner, place = spread(counts)
        index = pick(first, owner) + place
        size = pick(self.bundle_offsets, index + 1) - pick(self.bundle_offsets, index)
        return counts.cumsum(0) - counts, pick(self.bundle_relation, index), size

    def locate(self, entity: Tensor, relation: Tensor, target: Tensor, tick: Tensor) -> Tensor:
        """The positions of edges that exist, by bisection within their bundles."""
        low, high = self.bundle(entity, relation)
        low, high = low.clamp_max(len(self.target) - 1), (high - 1).clamp_min(0)
        for _ in range(int((high - low).max()).bit_length()):
            middle = (low + high) // 2
            found_target, found_tick = self.target[middle], self.tick[middle]
            before = (found_target < target) | ((found_target == target) & (found_tick < tick))
            low, high = (
                torch.where(before, (middle + 1).minimum(high), low),
                torch.where(before, high, middle),
            )
        found = (self.source[low], self.relation[low], self.target[low], self.tick[low])
        if not all(map(torch.equal, found, (entity, relation, target, tick), strict=True)):
            raise ValueError("only a training fact can be hidden")
        return low


class Span(NamedTuple):
    """Runs of edges as their queries see them. Every field is `[runs]`."""

    query: Tensor
    start: Tensor
    size: Tensor  # hidden edges left out

    def take(self, index: Tensor) -> Span:
        return Span(*(pick(field, index) for field in self))


class View:
    """The edges as a batch of queries sees them: without the fact that each is being trained to predict.

    Features read the graph only through this class. Sizes, and the samples drawn from long runs, are those
    of a graph that never had the hidden fact, so not even a count gives the answer away.
    """

    def __init__(
        self,
        edges: Edges,
        queries: Tensor,
        hidden_answers: Tensor | None = None,
        disguised: Tensor | None = None,
    ) -> None:
        """The relations of `disguised` queries are treated as if they had no facts."""
        self.edges = edges
        self.entity, self.relation, self.tick = queries.T.contiguous()  # each [queries]
        self.queries = torch.arange(len(queries), device=queries.device)
        self.hidden = queries.new_empty(len(queries), 0)  # [queries, 0 or 2]: edge positions, ascending
        if hidden_answers is not None:
            forward = edges.locate(self.entity, self.relation, hidden_answers, self.tick)
            backward = edges.locate(hidden_answers, self.relation ^ 1, self.entity, self.tick)
            self.hidden = torch.stack([forward, backward], dim=1).sort().values
        self.familiar = edges.relation_size[self.relation] > self.hidden.shape[1] // 2  # [queries]
        if disguised is not None:
            self.familiar &= ~disguised

    def __len__(self) -> int:
        return len(self.queries)

    def leaving(self, query: Tensor, entity: Tensor) -> Span:
        """All edges out of each entity."""
        offsets = self.edges.source_offsets
        return self._span(query, pick(offsets, entity), pick(offsets, entity + 1))

    def along(self, query: Tensor, entity: Tensor, relation: Tensor) -> Span:
        """The edges out of each entity by one directed relation."""
        return self._span(query, *self.edges.bundle(entity, relation))

    def known(self) -> tuple[Tensor, Tensor]:
        """The pairs of a query and an answer that the facts give."""
        query, edge = self.follow(self.along(self.queries, self.entity, self.relation))
        same_time = self.edges.tick[edge] == self.tick[query]
        return query[same_time], self.edges.target[edge[same_time]]

    def linked(self) -> tuple[Tensor, Tensor]:
        """The pairs of a query and an entity that any fact links to its entity, some of them repeated."""
        query, edge = self.follow(self.leaving(self.queries, self.entity))
        return query, pick(self.edges.target, edge)

    def _span(self, query: Tensor, start: Tensor, end: Tensor) -> Span:
        size = end - start
        for hidden in self.hidden.T:
            position = pick(hidden, query)
            size = size - ((start <= position) & (position < end)).long()
        return Span(query, start, size)

    def follow(self, span: Span, budget: int | None = None) -> tuple[Tensor, Tensor]:
        """List the edges of these runs, at most `budget` a query: each edge's run, and its position."""
        return self._list(span, span.size if budget is None else self._share(span, budget))

    def follow_nearest(self, query: Tensor, entity: Tensor | None, budget: int) -> tuple[Tensor, Tensor]:
        """Like `follow`, for the edges nearest in time: out of each entity, or in the whole graph."""
        if entity is None:
            chronicle, group = self.edges.overall, torch.zeros_like(query)
            whole = self._span(query, group, group + len(chronicle.key))
        else:
            chronicle, group, whole = self.edges.by_source, entity, self.leaving(query, entity)
        reordered = copy(self)
        reordered.hidden = chronicle.place[self.hidden].sort().values
        tick, taken = pick(self.tick, query), self._share(whole, budget)
        now = reordered._span(query, chronicle.find(group, tick, False), chronicle.find(group, tick, True))
        # The window holds all that happened at the query's own tick, and so any hidden edge too.
        size = torch.maximum(taken, now.size)
        start = (now.start - (size - now.size) // 2).clamp(whole.start, whole.start + whole.size - size)
        run, place = reordered._list(Span(query, start, size), taken)
        return run, pick(chronicle.edge, place)

    def _list(self, span: Span, taken: Tensor) -> tuple[Tensor, Tensor]:
        run, place = spread(taken)
        # A run that is cut short is sampled at even strides, which keeps its mix of relations.
        stride = span.size.double() / taken.clamp_min(1)
        position = pick(span.start, run) + (place * pick(stride, run)).long()
        for hidden in self.hidden.T:
            skipped = pick(hidden, span.query)
            skipped = skipped.masked_fill(skipped < span.start, len(self.edges.target))
            position += position >= pick(skipped, run)
        return run, position

    def _share(self, span: Span, budget: int) -> Tensor:
        """Split each query's budget evenly, then pass what short runs leave over to the long ones."""
        taken = torch.zeros_like(span.size)
        for _ in range(3):
            left = budget - sum_by(taken, span.query, len(self))
            wanting = sum_by((taken < span.size).long(), span.query, len(self))
            taken = torch.minimum(span.size, taken + pick(left // wanting.clamp_min(1), span.query))
        return taken


def _keep(module: nn.Module, **arrays: np.ndarray) -> None:
    """Derived from the graph, these move with the module to a device but are not saved."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(np.ascontiguousarray(array)), persistent=False)
