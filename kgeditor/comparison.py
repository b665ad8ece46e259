"""What one edit does to its query's answers, and to the queries around it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import exp
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from kgeditor.log import Edit
from kgeditor.nearby import facts_about
from kgflat.errors import KGFlatError
from kgflat.extras import require_extra
from kgflat.graph import Graph
from kgflat.graph.queries import DIRECTIONS, among, distinct, examples_of, sample
from kgflat.models import LinkPredictor, Prediction
from kgflat.tables import html_table
lazy from kgeditor.picture import draw

_NEARBY = 24  # queries: half share an entity with the edit, and half its relation


@dataclass(frozen=True)
class Comparison:
    """What one edit does, as `Editor.compare` finds it.

    Attributes:
        query: The edit's, as the arguments of `predict`.
        before: The answers of the model with all its edits but this one. They are the same candidates as in
            `after`: the `k` best of either, and then those that the edit names.
        after: The answers with the edit.
        nearby: Training queries that share an entity or the relation with the edit.
        changed: Those of `nearby` whose best answer is another now.
        exact: False where any of these searches may have missed better answers.
    """

    edit: Edit
    query: dict[str, Any]
    before: list[Prediction]
    after: list[Prediction]
    nearby: list[dict[str, Any]] = field(repr=False)
    changed: list[dict[str, Any]]
    graph: Graph = field(repr=False, compare=False)
    k: int = field(repr=False)
    exact: bool = True

    @property
    def kept(self) -> int:
        """How many nearby queries kept their best answer."""
        return len(self.nearby) - len(self.changed)

    @property
    def edited(self) -> dict[str, bool]:
        """The answers that the edit names, each with whether it was added, or else removed."""
        return {fact[2 if "head" in self.query else 0]: holds for fact, holds in self.edit.verdicts()}

    def picture(self) -> Figure:
        """The query among its candidates, before and after."""
        require_extra("plots")
        return draw(self)

    def _repr_html_(self) -> str:
        pairs = zip(self.before[: self.k], self.after[: self.k], strict=False)
        rows = [
            (rank, old.name, exp(old.score), new.name, exp(new.score))
            for rank, (old, new) in enumerate(pairs, start=1)
        ]
        table = html_table(["Rank", "Before", "Probability", "After", "Probability"], rows)
        doubt = " The search was not exact, so better answers may exist." * (not self.exact)
        return (
            f"{table}<p>{self.kept} of {len(self.nearby)} nearby queries kept their best answer.{doubt}</p>"
        )


def compare(
    model: LinkPredictor, edit: Edit, without: AbstractContextManager[None], direction: str | None, k: int
) -> Comparison:
    """`without` is a context in which the model lacks the edit."""
    if not edit.verdicts():
        raise KGFlatError(f"{edit} changes no fact, so it has no query to compare")
    possible = DIRECTIONS if edit.op != "replace" else ("tail" if edit.head else "head",)
    if (direction := direction or possible[0]) not in possible:
        raise KGFlatError(f"the direction for {edit} is {' or '.join(possible)}, not {direction!r}")
    graph = model.graph
    facts = graph.encode(fact for fact, _ in edit.verdicts())
    examples = examples_of(facts, [direction])
    query = query_in_ids(graph, examples[0])
    count = min(_NEARBY, model.batch_size(1))
    nearby = [query_in_ids(graph, row) for row in _nearby(graph, facts, count)]

    def followed_by(best: list[Prediction], others: list[Prediction]) -> list[Prediction]:
        rest = (_ids(others) | edited) - _ids(best)
        return best + (model.predict(**query, k=len(rest), candidates=rest) if rest else [])

    edited = {graph.entities[answer] for answer in examples[:, 3]}
    best, now = model.predict(**query, k=k), model.predict_batch(nearby, k=1)
    with without:
        former, earlier = model.predict(**query, k=k), model.predict_batch(nearby, k=1)
        before = followed_by(former, best)
    changed = [each for each, old, new in zip(nearby, earlier, now, strict=True) if _ids(old) != _ids(new)]
    exact = all(found.exact for found in (best, former, *now, *earlier))
    return Comparison(edit, query, before, followed_by(best, before), nearby, changed, graph, k, exact)


def query_in_ids(graph: Graph, row: np.ndarray) -> dict[str, Any]:
    """From a row that starts with a query to the arguments of `predict`."""
    entity, directed, tick = row[:3].tolist()
    query = {
        "tail" if directed % 2 else "head": graph.entities[entity],
        "relation": graph.relations[directed // 2],
    }
    return query | ({"time": graph.timeline.format(tick)} if graph.timeline else {})


def _ids(answers: list[Prediction]) -> set[str]:
    return {each.entity for each in answers}


def _nearby(graph: Graph, facts: np.ndarray, count: int) -> np.ndarray:
    """Training queries `[queries, 3]` about these facts' entities or relation, but not their own."""
    train, own = graph.train, examples_of(facts)[:, :3]
    about, along = (
        distinct(examples_of(sample(pool, 100 * count, seed=0))[:, :3])
        for pool in (facts_about(graph, own[:, 0]), train[train[:, 1] == facts[0, 1]])
    )
    about = sample(about[np.isin(about[:, 0], own[:, 0]) & ~among(about, own)], count // 2, seed=0)
    along = sample(along[~np.isin(along[:, 0], own[:, 0])], count - len(about), seed=0)
    return np.concatenate([about, along])
