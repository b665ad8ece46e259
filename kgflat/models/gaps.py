"""How many answers each query still lacks, as far as counting the known facts can tell.

The estimate is Good and Turing's. Hide one fact, and a query with n + 1 answers looks like one with n. So
queries with n answers lack one about as often as similar queries have n + 1. A relation that gives each head
one tail thus has gaps only where a head has none, and only among the kinds of entity that usually have one.
"""

import numpy as np

from kgflat.graph.queries import examples_of, sample

_MAX_CELLS = 2**24  # of an [entities, directed relations] array
_GROWTH = 0.1  # the missing facts, as a share of the known ones. It scales all gaps alike.
_KINDS = 512  # an entity's kinds are those of the commonest directed relations that it has
_PRIOR_ANSWERS = 4.0  # until it has more, a relation's queries are taken to grow in step with their size
_PRIOR_ENTITIES = 2.0
_WEIGHT_OF_ANY_KIND = 0.05  # what holds for all entities matters only for one that has no facts


class Gaps:
    """Counts from facts `[facts, 4]`, whatever their times."""

    def __init__(self, facts: np.ndarray, entities: int, relations: int) -> None:
        self._entities, self._width, examples = entities, 2 * relations, examples_of(facts)
        self._cells, self._answers = np.unique(
            examples[:, 0] * self._width + examples[:, 1], return_counts=True
        )
        self.most_entities = max(1, _MAX_CELLS // self._width)  # to ask about at once
        self.relation_sizes = np.bincount(facts[:, 1], minlength=relations)
        self._share = _GROWTH / max(1, len(np.unique(facts[:, 3])))  # a query is about one of the times

        def answers_by_size(sizes: np.ndarray) -> np.ndarray:
            table = np.full((self._width, 64), _PRIOR_ANSWERS)
            np.add.at(table, (self._cells % self._width, _size_class(sizes)), self._answers)
            return table

        # [directed relations, size classes]: the further answers for each one that a query has
        self._further = answers_by_size(self._answers - 1) / answers_by_size(self._answers)

        self._kinds = np.argsort(-self.relation_sizes.repeat(2), kind="stable")[:_KINDS]
        counts = self.counts(sample(np.arange(entities), self.most_entities, seed=0))
        kinds = self._kinds_of(counts)
        with_one, with_none = (kinds.T @ (counts == size).astype(np.float32) for size in (1, 0))
        with_one[np.arange(len(self._kinds)), self._kinds] = 0  # hiding its only answer takes that kind away
        with_one[-1] += 1  # so that no query is ruled out
        # [kinds + 1, directed relations]: the first answers for each query that has none
        self._first = with_one / (with_none + _PRIOR_ENTITIES)

    def degrees(self, directed: np.ndarray) -> np.ndarray:
        """Each entity's known answers under these directed relations, `[entities]`."""
        entity, relation = np.divmod(self._cells, self._width)
        return np.bincount(entity, self._answers * np.isin(relation, directed), minlength=self._entities)

    def counts(self, entities: np.ndarray) -> np.ndarray:
        """The number of known answers, `[entities, directed relations]`."""
        starts, ends = (self._cells.searchsorted((entities + step) * self._width) for step in (0, 1))
        row = np.repeat(np.arange(len(entities)), ends - starts)
        cell = np.arange(len(row)) + (ends - (ends - starts).cumsum())[row]
        counts = np.zeros((len(entities), self._width), dtype=np.int32)
        counts[row, self._cells[cell] % self._width] = self._answers[cell]
        return counts

    def of(self, entities: np.ndarray) -> np.ndarray:
        """The expected number of missing answers, `[entities, directed relations]`. It is never zero."""
        counts = self.counts(entities)
        kinds = self._kinds_of(counts)
        kinds[:, -1] = _WEIGHT_OF_ANY_KIND
        gaps = (kinds / kinds.sum(1, keepdims=True)) @ self._first
        row, directed = counts.nonzero()
        sizes = counts[row, directed]
        gaps[row, directed] = sizes * self._further[directed, _size_class(sizes)]
        return gaps * self._share

    def of_queries(self, queries: np.ndarray) -> np.ndarray:
        """`of` for queries or examples, `[queries]`."""
        gaps = np.empty(len(queries))
        for start in range(0, len(queries), self.most_entities):
            part = slice(start, start + self.most_entities)
            entities, row = np.unique(queries[part, 0], return_inverse=True)
            gaps[part] = self.of(entities)[row, queries[part, 1]]
        return gaps

    def _kinds_of(self, counts: np.ndarray) -> np.ndarray:
        """`[entities, kinds + 1]`. Every entity is of the last kind."""
        return np.pad(counts[:, self._kinds] > 0, ((0, 0), (0, 1)), constant_values=True).astype(np.float32)


def _size_class(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2 to 3, 4 to 7 and so on, numbered from 0."""
    return np.frexp(sizes)[1]
