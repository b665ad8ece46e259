"""Training examples that lie near an edit, and which it should nevertheless leave alone."""

from collections.abc import Sequence

import numpy as np

from kgflat.graph import Graph
from kgflat.graph.edits import EditSet, old_facts
from kgflat.graph.queries import among, examples_of, turned, without


class Neighbourhood:
    """Draws from the examples of some facts, but never one with an excluded query."""

    def __init__(self, facts: np.ndarray, excluded: np.ndarray) -> None:
        rows = examples_of(facts)
        rows = rows[~among(rows[:, :3], excluded[:, :3])]
        self._by_entity, self._by_relation = (
            rows[rows[:, column].argsort(kind="stable")] for column in (0, 1)
        )

    def sharing_entity(self, edits: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each edit, an example that asks about either end of its fact; a row of -1 if there is none."""
        ends = random.permuted(edits[:, [0, 3]], axis=1)
        first, second = (_draw(self._by_entity, 0, end, random) for end in ends.T)
        return np.where(first[:, :1] >= 0, first, second)

    def sharing_relation(self, edits: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The same for its relation, in its direction."""
        return _draw(self._by_relation, 1, edits[:, 1], random)


def facts_about(graph: Graph, entities: np.ndarray | Sequence[int]) -> np.ndarray:
    """The training facts that have one of these entities at either end."""
    is_wanted = np.zeros(len(graph.entities), dtype=bool)
    is_wanted[entities] = True
    return graph.train[is_wanted[graph.train[:, 0]] | is_wanted[graph.train[:, 2]]]


def touched_queries(edits: np.ndarray) -> np.ndarray:
    """The queries `[any, 3]` whose answers these edits change: their own, and those from the other ends."""
    return np.concatenate([edits[:, :4], turned(edits), turned(edits[:, [0, 1, 2, 4]])])[:, :3]


def for_training(edit_set: EditSet) -> Neighbourhood:
    """Near queries are halved, so that none on which an editor is trained is used to score it."""
    return _half(edit_set, 0, edit_set.test_locality)


def for_scoring(edit_set: EditSet) -> Neighbourhood:
    return _half(edit_set, 1, edit_set.train_locality)


def _half(edit_set: EditSet, half: int, locality: np.ndarray) -> Neighbourhood:
    edits = np.concatenate([edit_set.train, edit_set.valid, edit_set.test])
    facts = without(edit_set.graph.train, old_facts(edits))
    queries = examples_of(facts)[:, :3]
    others = queries[(queries[:, 0] + queries[:, 1] // 2 + queries[:, 2]) % 2 != half]
    return Neighbourhood(facts, np.concatenate([others, touched_queries(edits), locality[:, :3]]))


def _draw(rows: np.ndarray, column: int, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    starts, ends = (rows[:, column].searchsorted(values, side) for side in ("left", "right"))
    drawn = np.full((len(values), 4), -1)
    drawn[ends > starts] = rows[random.integers(starts[ends > starts], ends[ends > starts])]
    return drawn
