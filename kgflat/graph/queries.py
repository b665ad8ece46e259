"""Queries and their answers, as arrays.

A query is a row (entity, directed relation, tick). A directed relation is twice the relation's index, plus
one when the head is asked for, so `^ 1` turns it round. An example is a query and one answer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

DIRECTIONS = ("tail", "head")


def examples_of(facts: np.ndarray, directions: Sequence[str] = DIRECTIONS) -> np.ndarray:
    """Turn facts `[facts, 4]` into rows (entity, directed relation, tick, answer), a direction at a time."""
    head, relation, tail, tick = facts.T
    columns = {"tail": (head, 2 * relation, tick, tail), "head": (tail, 2 * relation + 1, tick, head)}
    return np.concatenate([np.stack(columns[direction], axis=1) for direction in directions])


def distinct(rows: np.ndarray) -> np.ndarray:
    """Sort rows and drop repeats, several times faster than `np.unique(axis=0)`."""
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[_starts_run(rows)]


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


class AnswerIndex:
    """Looks up the answers that some facts give to a query. On a temporal graph the tick must match too."""

    def __init__(self, facts: np.ndarray, entities: int) -> None:
        self._entities = entities
        self._examples = Examples.group(examples_of(facts))
        self._keys = self._records(self._examples.queries)

    @staticmethod
    def _records(queries: np.ndarray) -> np.ndarray:
        # Records compare field by field, so no packed key can overflow.
        return np.ascontiguousarray(queries, dtype=np.int64).view("i8,i8,i8").ravel()

    def mask(self, queries: np.ndarray) -> np.ndarray:
        """Mark the answers of queries `[queries, 3]` in a `[queries, entities]` array."""
        keys, offsets = self._records(queries), self._examples.offsets
        starts = offsets[self._keys.searchsorted(keys, "left")]
        counts = offsets[self._keys.searchsorted(keys, "right")] - starts
        mask = np.zeros((len(queries), self._entities), dtype=bool)
        mask[np.repeat(np.arange(len(queries)), counts), self._examples.answers[_runs(starts, counts)]] = True
        return mask
