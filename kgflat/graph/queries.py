"""Queries and their answers, as arrays.

A query is a row (entity, directed relation, tick). A directed relation is twice the relation's index, plus
one when the head is asked for, so `^ 1` turns it round. An example is a query and one answer.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgflat.errors import KGFlatError
from kgflat.graph.graph import Graph, fact_values

DIRECTIONS = ("tail", "head")
_FIELDS = ("head", "relation", "tail", "time")


def encode_query(graph: Graph, query: Mapping[str, Any] | Sequence[Any]) -> tuple[int, int, int]:
    """The row for a user's query: a dict of head or tail, relation and time, or a fact with one end None."""
    if not isinstance(query, Mapping):
        query = dict(zip(_FIELDS, fact_values(query), strict=False))
    if unknown := query.keys() - set(_FIELDS):
        raise KGFlatError(f"a query has {', '.join(_FIELDS)}, not {min(unknown)!r}")
    head, relation, tail, time = map(query.get, _FIELDS)
    if relation is None or (head is None) == (tail is None):
        raise KGFlatError("a query needs a relation and either a head or a tail, not both")
    entity = graph.entity_index(str(tail if head is None else head))
    return entity, 2 * graph.relation_index(relation) + (head is None), graph.tick(time)


def candidate_mask(graph: Graph, candidates: Iterable[str] | None) -> np.ndarray:
    """Mark these entities, or all for None, in an array `[entities]`."""
    mask = np.full(len(graph.entities), candidates is None)
    if candidates is not None:
        mask[[graph.entity_index(entity) for entity in as_list(candidates)]] = True
        if not mask.any():
            raise KGFlatError("the list of candidates is empty")
    return mask


def as_list(names: Iterable[str]) -> list[str]:
    """A lone string is one name, not a list of letters."""
    return [names] if isinstance(names, str) else list(names)


def without(facts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distinct facts that are not among `others`, sorted."""
    return distinct(facts[~among(facts, others)])


def examples_of(facts: np.ndarray, directions: Sequence[str] = DIRECTIONS) -> np.ndarray:
    """Turn facts `[facts, 4]` into rows (entity, directed relation, tick, answer), a direction at a time."""
    head, relation, tail, tick = facts.T
    columns = {"tail": (head, 2 * relation, tick, tail), "head": (tail, 2 * relation + 1, tick, head)}
    return np.concatenate([np.stack(columns[direction], axis=1) for direction in directions])


def facts_of(examples: np.ndarray) -> np.ndarray:
    """The fact `[examples, 4]` that each example asks for, whichever its direction."""
    entity, directed, tick, answer = examples[:, :4].T
    head, tail = np.where(directed % 2, [answer, entity], [entity, answer])
    return np.stack([head, directed // 2, tail, tick], axis=1)


def turned(examples: np.ndarray) -> np.ndarray:
    """The same facts, asked from their other ends."""
    entity, directed, tick, answer = examples[:, :4].T
    return np.stack([answer, directed ^ 1, tick, entity], axis=1)


def among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each row equals one of `others`, `[rows]`."""
    both = np.concatenate([others, rows])
    order = np.lexsort(both.T[::-1])  # stable, so a run of equal rows starts with any of `others` in it
    starts = _starts_run(both[order])
    found = np.empty(len(both), dtype=bool)
    found[order] = (order[starts] < len(others))[starts.cumsum() - 1]
    return found[len(others) :]


def firsts(rows: np.ndarray) -> np.ndarray:
    """Whether each row is the first of those equal to it, `[rows]`."""
    order = np.lexsort(rows.T[::-1])
    first = np.empty(len(rows), dtype=bool)
    first[order] = _starts_run(rows[order])
    return first


def distinct(rows: np.ndarray) -> np.ndarray:
    """Sort rows and drop repeats, several times faster than `np.unique(axis=0)`."""
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[_starts_run(rows)]


def sample(rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """A seeded random choice of `limit` rows, in their order; or all of them."""
    return rows[np.sort(np.random.default_rng(seed).permutation(len(rows))[:limit])]


def _starts_run(rows: np.ndarray) -> np.ndarray:
    starts = np.ones(len(rows), dtype=bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    return starts


def _runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices start, start + 1, ... of every run, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


@dataclass(frozen=True)
class Examples:
    """Examples grouped by query, so that a query is encoded once for all its answers."""

    queries: np.ndarray  # [queries, 3]
    offsets: np.ndarray  # [queries + 1]: query i has answers[offsets[i]:offsets[i + 1]]
    answers: np.ndarray  # [examples]
    source_rows: np.ndarray  # [examples]: where each stood in the rows given to `group`

    @classmethod
    def group(cls, rows: np.ndarray, max_answers: int | None = None) -> "Examples":
        """Group rows `[examples, 4]`. A query with more than `max_answers` answers is repeated."""
        order = np.lexsort(rows[:, :3].T[::-1])
        rows = rows[order]
        starts = _starts_run(rows[:, :3])
        if max_answers is not None:
            place_in_query = np.arange(len(rows)) - np.flatnonzero(starts)[starts.cumsum() - 1]
            starts = place_in_query % max_answers == 0
        return cls(rows[starts, :3], np.append(np.flatnonzero(starts), len(rows)), rows[:, 3], order)

    @classmethod
    def singly(cls, rows: np.ndarray) -> "Examples":
        """Rows `[examples, 4]` in their order, each as a query of its own."""
        return cls(rows[:, :3].copy(), np.arange(len(rows) + 1), rows[:, 3].copy(), np.arange(len(rows)))

    @property
    def owners(self) -> np.ndarray:
        """Each example's query, `[examples]`."""
        return np.repeat(np.arange(len(self.queries)), np.diff(self.offsets))

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, queries: np.ndarray | Sequence[int]) -> "Examples":
        """The queries at these indices, with their answers."""
        queries = np.asarray(queries)
        counts = self.offsets[queries + 1] - self.offsets[queries]
        kept = _runs(self.offsets[queries], counts)
        offsets = np.append(0, counts.cumsum())
        return Examples(self.queries[queries], offsets, self.answers[kept], self.source_rows[kept])

    def batches(self, size: int) -> Iterator["Examples"]:
        """Consecutive parts of at most `size` queries."""
        for start in range(0, len(self.queries), size):
            yield self.take(np.arange(start, min(start + size, len(self.queries))))


def matching(queries: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of indices of a query `[queries, 3]` and a row that starts with it. Rows are sorted."""
    # Records compare field by field, so no packed key can overflow.
    keys, sorted_keys = (
        array[:, :3].view("i8,i8,i8")[:, 0] for array in (np.ascontiguousarray(queries), rows)
    )
    starts = sorted_keys.searchsorted(keys, "left")
    counts = sorted_keys.searchsorted(keys, "right") - starts
    return np.repeat(np.arange(len(queries)), counts), _runs(starts, counts)


class AnswerIndex:
    """Looks up the answers that some facts give to a query. On a temporal graph the tick must match too."""

    def __init__(self, facts: np.ndarray, entities: int) -> None:
        self._entities = entities
        self._layers = [
            (distinct(examples_of(facts)), True)
        ]  # examples, and whether they hold; the last wins

    def revised(self, entities: int, added: np.ndarray, removed: np.ndarray) -> "AnswerIndex":
        """The index after a few facts have changed, without sorting the others again."""
        other = AnswerIndex(added, entities)
        other._layers = [*self._layers, *other._layers, (distinct(examples_of(removed)), False)]
        return other

    def counts(self, queries: np.ndarray) -> np.ndarray:
        """How many answers the facts give to each query, before any revision."""
        return np.bincount(matching(queries, self._layers[0][0])[0], minlength=len(queries))

    def mask(self, queries: np.ndarray) -> np.ndarray:
        """Mark the answers of queries `[queries, 3]` in a `[queries, entities]` array."""
        mask = np.zeros((len(queries), self._entities), dtype=bool)
        for examples, hold in self._layers:
            query, row = matching(queries, examples)
            mask[query, examples[row, 3]] = hold
        return mask
