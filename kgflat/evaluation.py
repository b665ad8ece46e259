"""Filtered ranking of a split's facts."""

import hashlib
import json
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgflat.errors import KGFlatError, require_range
from kgflat.graph import SPLITS, Graph, GraphSource
from kgflat.graph.loading import load_unsplit
from kgflat.graph.queries import (
    DIRECTIONS,
    AnswerIndex,
    as_list,
    candidate_mask,
    examples_of,
    sample,
    without,
)
from kgflat.matmul import precision_of
from kgflat.metrics import ranking_report
from kgflat.models import LinkPredictor
from kgflat.models.lineage import inherited_facts
from kgflat.processes import ALONE, Team
from kgflat.ranking import RANK_CAP, budgeted_ranks

SAW_TEST_FACTS = "saw_test_facts"  # in a provenance


def evaluate(
    model: LinkPredictor,
    graph: GraphSource | None = None,
    split: str = "test",
    *,
    limit: int | None = None,
    seed: int = 0,
    rank_cap: int | None = RANK_CAP,
    direction: str | None = None,
    relations: Iterable[str] | None = None,
    candidates: Iterable[str] | None = None,
    ranks_file: str | PathLike[str] | None = None,
    progress: bool = True,
    shard: bool = True,
    on_ranks: Callable[[np.ndarray, Tensor, AnswerIndex], object] | None = None,
) -> dict[str, Any]:
    """MRR and Hits@k, overall, by direction and by relation, filtered by the facts of all three splits.

    Repeated facts count once, and held-out facts that are also in training do not count. Nor do those
    that an edit added or removed, and the filter follows the edits. A model with evidence reports the same
    figures without its network, under "evidence_alone". "inexact_queries" counts the ranks that the search's
    node budget left open, each of which is taken as the worst that was still possible.

    Args:
        graph: By default the one saved with the model. Another is matched to it by ids, and the facts of
            both are filtered.
        limit: Rank only a random sample of this many queries, drawn with `seed`, and give standard errors.
        rank_cap: Ranks past it count as misses. None lifts it, and takes longer.
        direction: "tail", "head" or "both"; by default as the graph's protocol says.
        relations: Only facts of these relations.
        candidates: Rank among these entities only. Queries whose answer is not one of them are left out.
        ranks_file: Where to write each query's rank, as JSON lines. Past the cap it is null.
        shard: In a program that was launched on several processes, they share the queries, so all must make
            this same call. Each gets the whole report. With False, each works alone.
        on_ranks: Is given the examples `[queries, 4]`, their ranks and the filter. Where the network runs
            beside evidence, it is called again for the evidence alone.
    """
    require_range(1, None, limit=limit, rank_cap=rank_cap)
    require_range(0, None, seed=seed)
    if split == "test" and model.provenance.get(SAW_TEST_FACTS):
        raise KGFlatError(
            "this is an edit set's base model, whose pre-training took in the graph's test facts, so a test"
            " would measure its memory; use the validation split, or `kgeditor test`"
        )
    other = model.graph if graph is None else load_unsplit(graph, model.graph.timeline is not None)
    graph, given = model.graph, other.split(split)
    everything = [graph.split(name) for name in SPLITS]
    if other is not graph:
        given = graph.encode(other.facts(split))
        everything += [graph.encode(other.facts(name)) for name in SPLITS]
    direction = direction or ("both" if len(other.directions) > 1 else other.directions[0])
    learned = (
        [] if split == "train" and other is graph else [graph.train, model.added, inherited_facts(model)]
    )
    usable = without(given, np.concatenate([*learned, model.removed]))
    eligible = candidate_mask(graph, candidates)
    rows = _restrict(graph, usable, direction, relations, eligible)
    if not len(rows):
        source = f"the {split} split of {other.name!r}"
        cause = "none matches the restrictions" if len(usable) else "all are training facts"
        raise KGFlatError(f"nothing to rank in {source}: {cause if len(given) else 'there are no facts'}")
    team = Team.launched() if shard else ALONE
    if ranks_file is not None and team.is_first:
        # A path that cannot be written should fail now, not after the ranking.
        Path(ranks_file).open("a").close()
    sampled, rows = limit is not None and limit < len(rows), sample(rows, limit, seed)
    cap = min(filter(None, [rank_cap, model.rank_limit]), default=None)
    true = AnswerIndex(np.concatenate(everything), len(graph.entities))
    true = true.revised(len(graph.entities), model.added, model.removed)
    if team.size > 1:
        asked = hashlib.sha256(rows.tobytes() + eligible.tobytes()).hexdigest()
        team.require_same(
            (model.fingerprint(), asked, cap),
            "the processes were given different models or queries; with shard=False each works alone",
        )

    def summarise(ranks: Tensor, inexact: Tensor) -> dict[str, Any]:
        directed = torch.from_numpy(rows[:, 1])
        groups = {"direction": (directed % 2, DIRECTIONS), "relation": (directed // 2, graph.relations)}
        report = ranking_report(ranks, cap=cap, sampled=sampled, groups=groups)
        if inexact.any():
            at_best = ranking_report(ranks.masked_fill(inexact, 1), cap=cap, sampled=False, groups=groups)
            _copy_upper_bounds(at_best, report)
        return report | {"inexact_queries": int(inexact.sum())}

    twice = model.has_evidence and model.uses_network
    ranked = budgeted_ranks(model, rows, true, cap, eligible, "Ranking" if progress else None, team, twice)
    if on_ranks is not None:
        for ranks, _ in ranked:
            on_ranks(rows, ranks, true)
    report = summarise(*ranked[0]) | {"skipped_facts": len(given) - len(usable)}
    report["candidates"] = model.candidates_ranked + ", among those given" * (candidates is not None)
    report["precision"] = precision_of(model)
    if ranks_file is not None:
        team.on_first(lambda: _write_ranks(Path(ranks_file), graph, rows, *ranked[0], cap))
    if model.has_evidence:
        report["evidence_alone"] = summarise(*ranked[-1])
    return report


def _copy_upper_bounds(source: dict[str, Any], report: dict[str, Any]) -> None:
    for key, value in source.items():
        if isinstance(value, dict):
            _copy_upper_bounds(value, report[key])
        elif key == "mrr_upper_bound":
            report[key] = value


def _restrict(
    graph: Graph,
    facts: np.ndarray,
    direction: str,
    relations: Iterable[str] | None,
    eligible: np.ndarray,
) -> np.ndarray:
    choices = {"both": DIRECTIONS, "tail": ("tail",), "head": ("head",)}
    if direction not in choices:
        raise KGFlatError(f"unknown direction {direction!r}; choose from tail, head, both")
    if relations is not None:
        facts = facts[np.isin(facts[:, 1], [graph.relation_index(name) for name in as_list(relations)])]
    rows = examples_of(facts, choices[direction])
    return rows[eligible[rows[:, 3]]]


def _write_ranks(
    path: Path, graph: Graph, rows: np.ndarray, ranks: Tensor, inexact: Tensor, cap: int | None
) -> None:
    with path.open("w", encoding="utf-8") as file:
        for row, rank, is_inexact in zip(rows.tolist(), ranks.tolist(), inexact.tolist(), strict=True):
            entity, directed, tick, answer = row
            head, tail = (answer, entity) if directed % 2 else (entity, answer)
            record = {
                "head": graph.entities[head],
                "relation": graph.relations[directed // 2],
                "tail": graph.entities[tail],
                **({"time": graph.timeline.format(tick)} if graph.timeline else {}),
                "direction": DIRECTIONS[directed % 2],
                "rank": rank if cap is None or rank <= cap else None,
                **({"exact": False} if is_inexact else {}),
            }
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
