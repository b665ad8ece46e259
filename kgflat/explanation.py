"""Why a model gives an answer: how far its evidence falls when one training fact is hidden."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch

from kgflat.errors import KGFlatError, require_range
from kgflat.evidence import Evidence
from kgflat.evidence.edges import View
from kgflat.evidence.model import FLOOR
from kgflat.graph import Graph
from kgflat.graph.queries import DIRECTIONS, examples_of
from kgflat.graph.timeline import Time
from kgflat.models import LinkPredictor
from kgflat.tables import html_table

Basis = Literal["added", "removed", "newcomer", "no evidence", "known", "evidence"]

_MOST_TRIED = 48  # facts; each costs as much as a query
_PATH_SHARE = 0.75  # of those; the rest lie at either entity
_MOST_PATHS = 1000
_LEAST_WEIGHT = 0.01
_SUMMARIES: dict[Basis, str] = {
    "added": "An edit added this fact, and so put the answer ahead. The training facts did not decide it.",
    "removed": "An edit removed this fact, and so put the answer last. The training facts did not decide it.",
    "newcomer": "An edit added this entity or relation after training, so no training fact mentions it.",
    "no evidence": "This model has no evidence: its network answers alone, and cannot be traced to facts.",
    "known": "This is a training fact. Those get equal shares, ahead of all that the model infers.",
    "evidence": "The model infers this from nearby facts, the entities' text and the graph's patterns.",
}


class Reason(NamedTuple):
    """One training fact, or a path of them from the query's entity to the answer.

    Attributes:
        facts: In ids, as `Graph.facts` gives them.
        weight: How far the answer's log-odds fall without the fact. For a path, the least of its facts'.
    """

    facts: tuple[tuple[str, ...], ...]
    weight: float


@dataclass(frozen=True)
class Explanation:
    """What decided an answer.

    Attributes:
        basis: "added" or "removed" by an edit, "newcomer", "no evidence", "known" or "evidence".
        summary: The same in a sentence or two.
        facts: Single training facts, heaviest first. There are none unless the basis is "evidence".
        paths: The same for paths of two or three facts.
    """

    basis: Basis
    summary: str
    facts: tuple[Reason, ...] = ()
    paths: tuple[Reason, ...] = ()

    def _repr_html_(self) -> str:
        rows = [
            (reason.weight, "; ".join(f"({', '.join(fact)})" for fact in reason.facts))
            for reason in (*self.facts, *self.paths)
        ]
        return f"<p>{self.summary}</p>" + html_table(["Weight", "Fact or path"], rows) * bool(rows)


def explain(
    model: LinkPredictor,
    head: str,
    relation: str,
    tail: str,
    *,
    time: Time | None = None,
    direction: str = "tail",
    k: int = 5,
) -> Explanation:
    """The `k` training facts, and the `k` paths, that weigh most for one end of a fact as an answer.

    Args:
        time: Required on a temporal graph.
        direction: The end that was asked for, "tail" or "head".
    """
    require_range(1, None, k=k)
    if direction not in DIRECTIONS:
        raise KGFlatError(f"the direction is {' or '.join(DIRECTIONS)}, not {direction!r}")
    graph, fact = model.trained_graph, model.graph.encode([(head, relation, tail, time)])
    example, evidence = examples_of(fact, [direction])[0], getattr(model, "evidence", None)
    cases: dict[Basis, object] = {
        "added": (model.added == fact).all(1).any(),
        "removed": (model.removed == fact).all(1).any(),
        "newcomer": fact[0, ::2].max() >= len(graph.entities) or fact[0, 1] >= len(graph.relations),
        "no evidence": not isinstance(evidence, Evidence),
        "known": (graph.train[graph.train[:, 0] == fact[0, 0]] == fact).all(1).any(),
    }
    if basis := next((basis for basis, holds in cases.items() if holds), None):
        return Explanation(basis, _SUMMARIES[basis])
    assert isinstance(evidence, Evidence)

    tried, paths = _suspects(graph, example, min(_MOST_TRIED, 2 * model.batch_size(1)))
    with model.answering():
        falls = _falls(evidence, model.tensor(example), model.tensor(graph.train[tried]))
    weight = dict(zip(tried, falls.tolist(), strict=True))

    def heaviest(groups: list[tuple[int, ...]]) -> tuple[Reason, ...]:
        reasons = (
            Reason(tuple(_in_ids(graph, row) for row in rows), min(map(weight.__getitem__, rows)))
            for rows in groups
        )
        kept = [reason for reason in reasons if reason.weight >= _LEAST_WEIGHT]
        return tuple(sorted(kept, key=lambda reason: -reason.weight)[:k])

    facts = heaviest([(row,) for row in tried])
    summary = _SUMMARIES["evidence"] + " No single fact weighs much." * (not facts)
    summary += " Its network has a say too, which cannot be traced to facts." * model.uses_network
    return Explanation("evidence", summary, facts, heaviest([path for path in paths if len(path) > 1]))


def _falls(evidence: Evidence, example: torch.Tensor, facts: torch.Tensor) -> torch.Tensor:
    """By how much the answer's log-odds among new answers fall without each fact, `[facts]`.

    The embedding cannot forget a fact, so its term stays as it is.
    """
    if not len(facts):
        return torch.empty(0)
    edges, (head, relation, tail, tick) = evidence.reader.edges, facts.T.contiguous()
    view = View(edges, example[:3].expand(len(facts), 3))
    ends = edges.locate(head, 2 * relation, tail, tick), edges.locate(tail, 2 * relation + 1, head, tick)
    view.hidden = torch.stack(ends, dim=1).sort().values
    terms, known = evidence.terms(example[None, :3])
    for_reader, for_embedding, for_linked = evidence.weights
    without = for_reader * evidence.reader(view) + for_embedding * terms[1]
    without[view.linked()] += for_linked
    logits = torch.cat([torch.einsum("t,tqe->qe", evidence.weights, terms), without])
    mass = (logits.masked_fill_(known, -1e9).softmax(1) + FLOOR / logits.shape[1]).masked_fill_(known, 0)
    # A probability near one would hardly move, however much a fact added to it.
    log_odds = mass[:, example[3]].log() - mass.index_fill(1, example[3:], 0).sum(1).clamp_min(1e-30).log()
    return log_odds[0] - log_odds[1:]


def _suspects(graph: Graph, example: np.ndarray, budget: int) -> tuple[list[int], list[tuple[int, ...]]]:
    """The rows of the training facts that are worth hiding, and the paths that those make up."""
    entity, directed, tick, answer = example
    head, relation, tail, ticks = graph.train.T
    # A fact is likelier to matter if it is near in time, and an entity if it has few facts.
    remoteness = np.log1p(np.abs(ticks - tick)) if graph.timeline else np.zeros(len(ticks))
    fame = np.log1p(np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities)))
    paths = list(dict.fromkeys(_paths(graph.train, entity, answer, remoteness, fame)))
    tried: dict[int, None] = {}
    for path in paths:
        if len(tried.keys() | path) <= _PATH_SHARE * budget:
            tried |= dict.fromkeys(path)
    at_entity = (head == entity) | (tail == entity)
    rows = np.flatnonzero(at_entity | (head == answer) | (tail == answer))
    order = np.lexsort([~at_entity[rows], remoteness[rows] + (relation[rows] != directed // 2)])
    others = [row for row in rows[order[: 2 * budget]].tolist() if row not in tried]
    tried |= dict.fromkeys(others[: budget - len(tried)])
    return list(tried), [path for path in paths if tried.keys() >= set(path)]


def _paths(
    facts: np.ndarray, start: int, end: int, remoteness: np.ndarray, fame: np.ndarray
) -> Iterator[tuple[int, ...]]:
    """Paths of up to three facts, cheapest first: a middle fact, and any step to it from either end."""
    (first, to_first), (last, to_last) = (_steps(facts, each, remoteness, fame) for each in (start, end))
    to_first[end] = to_last[start] = np.inf  # no path passes through its own ends
    is_reached = np.isfinite(to_first) | np.isfinite(to_last)
    middle = np.flatnonzero(is_reached[facts[:, 0]] & is_reached[facts[:, 2]])
    ends = facts[middle, ::2]
    costs = to_first[ends] + to_last[ends[:, ::-1]] + remoteness[middle, None]  # [middle, forwards or back]
    rows, backwards = np.nonzero(np.isfinite(costs) & (ends[:, :1] != ends[:, 1:]))
    for index in costs[rows, backwards].argsort(kind="stable")[:_MOST_PATHS]:
        row, side = rows[index], backwards[index]
        steps = first[ends[row, side]], middle[row], last[ends[row, 1 - side]]
        yield tuple(int(step) for step in steps if step >= 0)


def _steps(
    facts: np.ndarray, entity: int, remoteness: np.ndarray, fame: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest fact that joins this entity to each, or -1, and its cost. Both are `[entities]`."""
    rows, side = np.nonzero(facts[:, ::2] == entity)
    order = remoteness[rows].argsort(kind="stable")
    others, cheapest = np.unique(facts[rows, 2 - 2 * side][order], return_index=True)
    step, cost = np.full(len(fame), -1), np.full(len(fame), np.inf)
    step[others] = rows[order][cheapest]
    cost[others] = 1 + fame[others] + remoteness[step[others]]
    step[entity], cost[entity] = -1, 0
    return step, cost


def _in_ids(graph: Graph, row: int) -> tuple[str, ...]:
    head, relation, tail, tick = graph.train[row].tolist()
    time = [graph.timeline.format(tick)] if graph.timeline else []
    return graph.entities[head], graph.relations[relation], graph.entities[tail], *time
