"""A split's ranks, broken down, and the queries that the model got most wrong."""

from typing import Any, NamedTuple

import numpy as np
import torch

from kgflat.evaluation import SAW_TEST_FACTS, evaluate
from kgflat.graph.queries import DIRECTIONS, AnswerIndex
from kgflat.metrics import ranking_report
from kgflat.models import LinkPredictor
from kgflat.ranking import best_answers

_WORST = 20
_DEGREE_STARTS = (0, 1, 2, 4, 8, 16, 64, 256)
_DEGREES = ("0", "1", "2-3", "4-7", "8-15", "16-63", "64-255", "256+")


class Mistake(NamedTuple):
    """Entities and relations are indices."""

    entity: int
    relation: int
    asks_head: bool
    tick: int
    answer: int
    rank: int
    preferred: int  # the best of the wrong answers
    odds: float  # how many times likelier the model finds that one


class Breakdown(NamedTuple):
    split: str
    evaluation: dict[str, Any]  # as `evaluate` gave it
    model: dict[str, Any]  # a `ranking_report`, like the next
    evidence: dict[str, Any] | None
    mistakes: list[Mistake]


def usual_split(model: LinkPredictor) -> str | None:
    splits = ("valid",) if model.provenance.get(SAW_TEST_FACTS) else ("test", "valid")
    return next((split for split in splits if len(model.graph.split(split))), None)


def results(model: LinkPredictor, split: str, limit: int | None, seed: int, progress: bool) -> Breakdown:
    options: dict[str, Any] = {"limit": limit, "seed": seed, "progress": progress, "shard": False}
    rankings: list[tuple[np.ndarray, torch.Tensor, AnswerIndex]] = []
    evaluation = evaluate(model, split=split, on_ranks=lambda *found: rankings.append(found), **options)
    (examples, ranks, true), (_, last_ranks, _) = rankings[0], rankings[-1]
    graph, cap, sampled = model.graph, evaluation["rank_cap"], "mrr_se" in evaluation
    degrees = np.bincount(graph.train[:, [0, 2]].ravel(), minlength=len(graph.entities))
    classes = np.searchsorted(_DEGREE_STARTS, degrees, side="right") - 1
    indices = {
        "direction": (examples[:, 1] % 2, DIRECTIONS),
        "relation": (examples[:, 1] // 2, graph.relations),
        "query_degree": (classes[examples[:, 0]], _DEGREES),
        "answer_degree": (classes[examples[:, 3]], _DEGREES),
    }
    groups = {key: (torch.from_numpy(index), names) for key, (index, names) in indices.items()}

    def summarise(ranks: torch.Tensor) -> dict[str, Any]:
        return ranking_report(ranks, cap=cap, sampled=sampled, groups=groups)

    evidence = summarise(last_ranks) if model.has_evidence else None
    mistakes = _worst(model, examples, ranks.numpy(), true)
    return Breakdown(split, evaluation, summarise(ranks), evidence, mistakes)


def _worst(model: LinkPredictor, examples: np.ndarray, ranks: np.ndarray, true: AnswerIndex) -> list[Mistake]:
    """By rank; and among equal ranks, such as all past the cap, by how much a wrong answer is favoured."""
    is_bad = ranks >= max(2, np.sort(ranks)[-_WORST:][0])
    examples, ranks = examples[is_bad], ranks[is_bad]
    preferred = best_answers(model, examples[:, :3], true, 1)[:, 0]
    wrong = np.column_stack([examples[:, :3], preferred])
    scores = model.score_examples(np.concatenate([wrong, examples])).reshape(2, -1)
    odds = np.exp(scores[0] - scores[1])
    mistakes = [
        Mistake(entity, directed // 2, bool(directed % 2), tick, answer, *rest)
        for (entity, directed, tick, answer), *rest in zip(
            *(part.tolist() for part in (examples, ranks, preferred, odds)), strict=True
        )
    ]
    return sorted(mistakes, key=lambda each: (-each.rank, -each.odds))[:_WORST]
