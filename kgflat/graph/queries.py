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
_KEY_BOUND = 2**63 - 1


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
    examples = np.empty((len(directions), len(facts), 4), dtype=facts.dtype)
    for part, direction in zip(examples, directions, strict=True):
        np.stack(columns[direction], axis=1, out=part)
    return examples.reshape(-1, 4)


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
    keys = _keys(np.concatenate([others, rows]))
    theirs, own = np.append(np.sort(keys[: len(others)]), _KEY_BOUND), keys[len(others) :]
    order = own.argsort()  # sorted keys are looked up many times faster
    found = np.empty(len(rows), dtype=bool)
    found[order] = theirs[theirs.searchsorted(own[order])] == own[order]
    return found


def firsts(rows: np.ndarray) -> np.ndarray:
    """Whether each row is the first of those equal to it, `[rows]`."""
    order, starts = _sorted(rows)
    first = np.zeros(len(rows), dtype=bool)
    first[np.minimum.reduceat(order, np.flatnonzero(starts))] = True
    return first


def distinct(rows: np.ndarray) -> np.ndarray:
    """Sort rows and drop repeats, many times faster than `np.unique(axis=0)`."""
    order, starts = _sorted(rows)
    return rows.take(order[starts], axis=0)


def sample(rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """A seeded random choice of `limit` rows, in their order; or all of them."""
    return rows[np.sort(np.random.default_rng(seed).permutation(len(rows))[:limit])]


def _sorted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that sorts rows, and in that order whether each differs from the one before."""
    keys = _keys(rows)
    order = keys.argsort()
    return order, np.diff(keys[order], prepend=-1) > 0


def _keys(rows: np.ndarray) -> np.ndarray:
    """A number from zero for each row of integers, which sorts as the row does and far faster."""
    keys, bound = np.zeros(len(rows), dtype=np.int64), 1
    for index in range(rows.shape[1] if len(rows) else 0):
        column = rows[:, index].astype(np.int64)
        least = int(column.min())
        width = int(column.max()) - least + 1
        if bound * width > _KEY_BOUND:
            # Their ranks sort alike, and are fewer than the rows.
            keys, column = (np.unique(values, return_inverse=True)[1] for values in (keys, column))
            bound, least, width = int(keys.max()) + 1, 0, int(column.max()) + 1
        column -= least
        keys *= width
        keys += column
        bound *= width
    return keys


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
    def group(cls, rows: np.ndarray, max_answers: int | None = None) -> Examples:
        """Group rows `[examples, 4]`. A query with more than `max_answers` answers is repeated."""
        order, starts = _sorted(rows[:, :3])
        # A query's answers keep their order. Two quick sorts take far less than one stable sort.
        order = np.sort(starts.cumsum() * len(rows) + order) % max(1, len(rows))
        if max_answers is not None:
            place_in_query = np.arange(len(rows)) - np.flatnonzero(starts)[starts.cumsum() - 1]
            starts = place_in_query % max_answers == 0
        offsets = np.append(np.flatnonzero(starts), len(rows))
        return cls(rows[order[starts], :3], offsets, rows[order, 3], order)

    @classmethod
    def singly(cls, rows: np.ndarray) -> Examples:
        """Rows `[examples, 4]` in their order, each as a query of its own."""
        return cls(rows[:, :3].copy(), np.arange(len(rows) + 1), rows[:, 3].copy(), np.arange(len(rows)))

    @property
    def owners(self) -> np.ndarray:
        """Each example's query, `[examples]`."""
        return np.repeat(np.arange(len(self.queries)), np.diff(self.offsets))

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, queries: np.ndarray | Sequence[int]) -> Examples:
        """The queries at these indices, with their answers."""
        queries = np.asarray(queries)
        counts = self.offsets[queries + 1] - self.offsets[queries]
        kept = _runs(self.offsets[queries], counts)
        offsets = np.append(0, counts.cumsum())
        return Examples(self.queries[queries], offsets, self.answers[kept], self.source_rows[kept])

    def batches(self, size: int) -> Iterator[Examples]:
        """Consecutive parts of at most `size` queries."""
        for start in range(0, len(self.queries), size):
            yield self.take(np.arange(start, min(start + size, len(self.queries))))


def matching(queries: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of indices of a query `[queries, 3]` and a row that starts with it. Rows are sorted."""
    starts, counts = _matching_runs(queries, rows)
    return np.repeat(np.arange(len(queries)), counts), _runs(starts, counts)


def _matching_runs(queries: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the first of those rows and their number."""
    # Records compare field by field, so no packed key can overflow.
    keys, sorted_keys = (
        array[:, :3].view("i8,i8,i8")[:, 0] for array in (np.ascontiguousarray(queries), rows)
    )
    starts = sorted_keys.searchsorted(keys, "left")
    return starts, sorted_keys.searchsorted(keys, "right") - starts


class AnswerIndex:
    """Looks up the answers that some facts give to a query. On a temporal graph the tick must match too."""

    def __init__(self, facts: np.ndarray, entities: int) -> None:
        self._entities = entities
        # Examples, and whether they hold. The last layer wins.
        self._layers = [(distinct(examples_of(facts)), True)]

    def revised(self, entities: int, added: np.ndarray, removed: np.ndarray) -> AnswerIndex:
        """The index after a few facts have changed, without sorting the others again."""
        other = AnswerIndex(added, entities)
        other._layers = [*self._layers, *other._layers, (distinct(examples_of(removed)), False)]
        return other

    def counts(self, queries: np.ndarray) -> np.ndarray:
        """How many answers the facts give to each query, before any revision."""
        return _matching_runs(queries, self._layers[0][0])[1]

    def mask(self, queries: np.ndarray) -> np.ndarray:
        """Mark the answers of queries `[queries, 3]` in a `[queries, entities]` array."""
        mask = np.zeros((len(queries), self._entities), dtype=bool)
        for examples, hold in self._layers:
            query, row = matching(queries, examples)
            mask[query, examples[row, 3]] = hold
        return mask
