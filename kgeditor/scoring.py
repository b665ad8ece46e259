"""The editing protocol: a few edits at a time, always from the unedited model, and what they do to ranks."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import torch
from tqdm import tqdm

from kgeditor.methods import EditMethod
from kgeditor.probes import Probes, Ranker
from kgeditor.rewording import HELD_OUT_KIND, KINDS, reword
from kgflat.errors import KGFlatError, require_range
from kgflat.graph import EditSet
from kgflat.graph.queries import sample
from kgflat.metrics import EditedRankChange, RetainedRankChange, RetentionAtK, SuccessAtK
from kgflat.models.editable import EditablePredictor

Protocol: TypeAlias = Literal["filtered", "published"]

MOST_EDITS = 64
_CAP = 3
_UNCAPPED_QUERIES = 50


class Figure(NamedTuple):
    probe: str
    metric: type[SuccessAtK | RetentionAtK]
    k: int


FIGURES = {
    "succ@1": Figure("edit", SuccessAtK, 1),
    "succ@3": Figure("edit", SuccessAtK, 3),
    "rk@3": Figure("locality", RetentionAtK, 3),
    "raw_succ@1": Figure("raw_edit", SuccessAtK, 1),
    "raw_rk@3": Figure("raw_locality", RetentionAtK, 3),
    "reworded_succ@1": Figure("reworded", SuccessAtK, 1),
    "unseen_rewording_succ@1": Figure("unseen_rewording", SuccessAtK, 1),
    "inverse_succ@1": Figure("inverse", SuccessAtK, 1),
    "same_entity_rk@3": Figure("same_entity", RetentionAtK, 3),
    "same_relation_rk@3": Figure("same_relation", RetentionAtK, 3),
    "prediction_rk@3": Figure("prediction", RetentionAtK, 3),
}


def score_method(
    method: EditMethod,
    model: EditablePredictor,
    edit_set: EditSet,
    *,
    split: str,
    limit: int | None,
    batch_size: int,
    protocol: Protocol,
    seed: int,
    progress: bool,
    cache: Path | None = None,
) -> dict[str, Any]:
    """See `kgeditor.test`. In the folder `cache`, methods share the unedited model's ranks."""
    require_range(1, MOST_EDITS, batch_size=batch_size)
    require_range(1, None, limit=limit)
    require_range(0, None, seed=seed)
    if protocol not in get_args(Protocol):
        raise KGFlatError(f"unknown protocol {protocol!r}; choose from {', '.join(get_args(Protocol))}")
    random, published = np.random.default_rng(seed), protocol == "published"
    edits = random.permutation(sample(edit_set.split(split), limit, seed))
    # Validation is for tuning, so it must not see the test's locality queries either.
    locality = edit_set.test_locality if split == "test" else edit_set.train_locality
    if not len(edits) or not len(locality):
        raise KGFlatError(f"{edit_set.label} has no {split} edits, or no locality queries")
    batches = np.arange(len(edits)) // batch_size
    ranker = Ranker(model, edit_set, not published, cache)
    probes = Probes.around(edits, batches, locality, ranker, _CAP, random)
    # A reranker knows no rank past its candidates, and so no mean rank.
    uncapped = probes.first(_UNCAPPED_QUERIES * (model.rank_limit is None), ("edit", "locality"))
    uncapped = uncapped._replace(before=ranker.unedited(uncapped, None))

    pairs: dict[str, list[np.ndarray]] = defaultdict(list)  # of ranks before and after, [2, probes]

    def record(asked: Probes, cap: int | None, names: np.ndarray) -> None:
        after = ranker(asked, cap)
        for name in set(names):
            pairs[name].append(np.stack([asked.before, after])[:, names == name])

    seconds = 0.0
    for batch in tqdm(np.unique(batches), desc="Editing", unit=" batches", disable=not progress, leave=False):
        asked, few = probes.take(probes.batch == batch), uncapped.take(uncapped.batch == batch)
        reworded = reword(model, edits[batches == batch, 0].tolist(), list(KINDS), random)
        started = time.perf_counter()
        with method.applied(model, edits[batches == batch], False if published else None):
            seconds += time.perf_counter() - started
            record(asked, _CAP, asked.name)
            record(few, None, "uncapped_" + few.name)
            asked = asked.take((asked.name == "edit") & np.isin(asked.rows[:, 0], list(reworded)))
            unseen = [reworded[entity][0] == HELD_OUT_KIND for entity in asked.rows[:, 0]]
            with model.reworded({entity: wording for entity, (_, wording) in reworded.items()}):
                record(asked, _CAP, np.where(unseen, "unseen_rewording", "reworded"))
    pairs["reworded"] += pairs["unseen_rewording"]

    def ranks(name: str) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([np.empty((2, 0), dtype=np.int64), *pairs[name]], axis=1))

    report: dict[str, Any] = {"edit_set": edit_set.label, "rebuilt": edit_set.rebuilt, "method": method.key}
    report |= {"split": split, "protocol": protocol, "edits": len(edits), "batch_size": batch_size}
    errors, counts = {}, {}
    for name, (probe, metric, k) in FIGURES.items():
        before, after = ranks(probe)
        value = report[name] = _computed(metric(k), before, after)
        errors[name] = None if value is None else math.sqrt(value * (1 - value) / len(after))
        counts[name] = len(after)
    for name, probe, change in (
        ("er_roc", "edit", EditedRankChange),
        ("rk_roc", "locality", RetainedRankChange),
    ):
        before, after = ranks(f"uncapped_{probe}")
        report[name], counts[name] = _computed(change(), before, after), len(after)
    return report | {
        "ms_per_edit": 1000 * seconds / len(edits),
        "parameters": method.trained_parameters,
        "candidates": model.candidates_ranked
        + ", and the edits' answers" * (model.rank_limit is not None and not model.answers_compete),
        "standard_errors": errors,
        "queries": counts,
        "edit_set_hash": edit_set.content_hash(),
        "base_model_hash": method.base,
    }


def _computed(metric: Any, before: torch.Tensor, after: torch.Tensor) -> float | None:
    return float(metric(before, after)) if len(after) else None
