"""Chooses, by what the trained base model answers, the edits and the locality queries of a set."""

from typing import Any

import numpy as np
import torch

from kgeditor.building.plans import Plan, first_that, hardness_cap, is_hard, wanted_edits
from kgeditor.building.recipes import Recipe
from kgeditor.nearby import touched_queries
from kgflat.errors import KGFlatError
from kgflat.graph import SPLITS, Graph
from kgflat.graph.edits import held_out_locality, old_facts
from kgflat.graph.queries import AnswerIndex, among, examples_of, firsts, sample, without
from kgflat.metrics.functional import reciprocal_ranks
from kgflat.models import LinkPredictor
from kgflat.ranking import RANK_CAP, best_answers, rank_examples

_WRONG_WITHIN = 10
_RETAINED_WITHIN = 3
_USUAL_LOCALITY = 6000
_CHECKED_QUERIES = 1000


def select(base: LinkPredictor, plan: Plan, recipe: Recipe, random: np.random.Generator) -> dict[str, Any]:
    """The arrays of an `EditSet`, and under "origin" how the base model compares with answer frequency."""
    graph = plan.graph
    facts = np.concatenate([*(graph.split(name) for name in SPLITS), plan.withheld])
    true = AnswerIndex(facts, len(graph.entities))
    findings = _beats_frequency(base, true)
    wanted = wanted_edits(graph, recipe)
    if recipe.task == "edit":
        splits = _corrections(base, plan.candidates, true, wanted)
    else:
        splits = _additions(base, plan.candidates, true, wanted, hardness_cap(graph, recipe), random)
    found = tuple(map(len, splits))
    if not all(found) or (recipe.edits and found != wanted):
        remedy = (
            "raise surplus or trainer.max_steps, with overwrite"
            if recipe.task == "edit"
            else "lower rank_cap"
        )
        raise KGFlatError(f"found only {found} of the {wanted} edits; ask for fewer, or {remedy}")
    locality = _locality(base, plan, np.concatenate(splits), true, recipe, random)
    return dict(zip(SPLITS, splits, strict=True)) | locality | {"origin": findings}


def _corrections(
    base: LinkPredictor, edits: np.ndarray, true: AnswerIndex, wanted: tuple[int, ...]
) -> list[np.ndarray]:
    def learned_wrongly(rows: np.ndarray) -> np.ndarray:
        best = best_answers(base, rows[:, :3], true, _WRONG_WITHIN, also=rows[:, 3:])
        is_true, is_wrong = best == rows[:, 3:4], best == rows[:, 4:5]
        return (is_wrong & (is_true.cumsum(1) == 0)).any(1)

    edits = first_that(sum(wanted), edits, learned_wrongly, "Choosing edits")
    return np.split(edits, np.cumsum(wanted[:-1]) * len(edits) // sum(wanted))


def _additions(
    base: LinkPredictor,
    edits: np.ndarray,
    true: AnswerIndex,
    wanted: tuple[int, ...],
    cap: int,
    random: np.random.Generator,
) -> list[np.ndarray]:
    """Each new entity is dealt to one split, with all its facts."""
    ends = edits[:, [0, 3]]
    newcomers, newcomer = np.unique(ends[~np.isin(ends, base.graph.train[:, [0, 2]])], return_inverse=True)
    dealt = np.searchsorted(np.cumsum(wanted) / sum(wanted), np.linspace(0, 1, len(newcomers)))
    split_of, splits = random.permutation(dealt)[newcomer], [edits[:0]]
    for split, count in enumerate(wanted):
        rows = edits[(split_of == split) & ~among(edits[:, :3], np.concatenate(splits)[:, :3])]
        splits.append(first_that(count, rows, is_hard(base, true, cap), "Choosing edits"))
    return splits[1:]


def _locality(
    base: LinkPredictor,
    plan: Plan,
    edits: np.ndarray,
    true: AnswerIndex,
    recipe: Recipe,
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Training queries, all equally likely, whose answer the base model ranks high."""
    rows = random.permutation(examples_of(without(plan.graph.train, old_facts(plan.candidates))))
    rows = rows[firsts(rows[:, :3]) & ~among(rows[:, :3], touched_queries(edits))]
    rows = random.permutation(rows)  # a query with many answers came early in the first order
    wanted = recipe.locality or min(_USUAL_LOCALITY, len(rows) // 2)
    hard = is_hard(base, true, _RETAINED_WITHIN)
    rows = first_that(wanted, rows, lambda chunk: ~hard(chunk), "Choosing locality queries")
    if len(rows) < (recipe.locality or 3):
        raise KGFlatError(
            f"the base model ranks only {len(rows)} training answers in its top {_RETAINED_WITHIN}, too few"
            " for the locality queries; raise trainer.max_steps"
        )
    test, train = np.split(rows, [held_out_locality(len(rows))])
    return {"train_locality": train, "test_locality": test}


def _beats_frequency(base: LinkPredictor, true: AnswerIndex) -> dict[str, float]:
    rows = sample(examples_of(base.graph.valid), _CHECKED_QUERIES, seed=0)
    own, frequency = (
        float(reciprocal_ranks(ranks, RANK_CAP).mean())
        for ranks in (rank_examples(base, rows, true, RANK_CAP), frequency_ranks(base.graph, rows, true))
    )
    if own <= frequency:
        raise KGFlatError(
            f"the base model's validation MRR is {own:.3f}, and answer frequency alone gives {frequency:.3f};"
            " raise trainer.max_steps"
        )
    return {"base_mrr": own, "frequency_mrr": frequency}


def frequency_ranks(graph: Graph, rows: np.ndarray, true: AnswerIndex) -> torch.Tensor:
    """Filtered ranks by how often an entity answers the query's relation, and then any relation."""
    _, relation, _, answer = examples_of(graph.train).T
    degree = np.bincount(answer, minlength=len(graph.entities))
    ranks = np.empty(len(rows), dtype=np.int64)
    for asked in np.unique(rows[:, 1]):
        counts = np.bincount(answer[relation == asked], minlength=len(degree)) * (degree.max() + 1) + degree
        for row in np.flatnonzero(rows[:, 1] == asked):
            ranks[row] = 1 + (counts[~true.mask(rows[row, None, :3])[0]] >= counts[rows[row, 3]]).sum()
    return torch.from_numpy(ranks)
