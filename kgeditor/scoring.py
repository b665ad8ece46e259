"""The editing protocol: a few edits at a time, always from the unedited model, and what they do to ranks."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from tqdm import tqdm

from kgeditor.methods import EditMethod
from kgeditor.probes import Probes, Ranker
from kgeditor.rewording import HELD_OUT_KIND, KINDS, reword
from kgflat.errors import KGFlatError, require_range
from kgflat.graph import EditSet
from kgflat.graph.queries import sample
from kgflat.metrics import EditedRankChange, RetainedRankChange, RetentionAtK, SuccessAtK
from kgflat.models.editable import EditablePredictor

type Protocol = Literal["filtered", "published"]

MOST_EDITS = 64
_CAP = 3
_UNCAPPED_QUERIES = 50
_GROUPS = 50  # of batches, for a standard error


class Figure(NamedTuple):
    probe: str
    metric: Callable[[], Metric]


_SUCCESS, _RETENTION = partial(SuccessAtK, 1), partial(RetentionAtK, _CAP)
FIGURES = {
    "succ@1": Figure("edit", _SUCCESS),
    "succ@3": Figure("edit", partial(SuccessAtK, _CAP)),
    "rk@3": Figure("locality", _RETENTION),
    "raw_succ@1": Figure("raw_edit", _SUCCESS),
    "raw_rk@3": Figure("raw_locality", _RETENTION),
    "reworded_succ@1": Figure("reworded", _SUCCESS),
    "unseen_rewording_succ@1": Figure("unseen_rewording", _SUCCESS),
    "inverse_succ@1": Figure("inverse", _SUCCESS),
    "same_entity_rk@3": Figure("same_entity", _RETENTION),
    "same_relation_rk@3": Figure("same_relation", _RETENTION),
    "prediction_rk@3": Figure("prediction", _RETENTION),
    "er_roc": Figure("uncapped_edit", EditedRankChange),
    "rk_roc": Figure("uncapped_locality", RetainedRankChange),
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
    cache: bool = False,
) -> dict[str, Any]:
    """See `kgeditor.test`. With `cache`, methods share the unedited model's ranks through the disk."""
    require_range(1, MOST_EDITS, batch_size=batch_size)
    require_range(1, None, limit=limit)
    require_range(0, None, seed=seed)
    if protocol not in (protocols := get_args(Protocol.__value__)):
        raise KGFlatError(f"unknown protocol {protocol!r}; choose from {', '.join(protocols)}")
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

    # By probe, arrays [3, probes] of the rank before, the rank after and the batch.
    pairs: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(asked: Probes, cap: int | None, names: np.ndarray) -> None:
        after = ranker(asked, cap)
        for name in set(names):
            pairs[name].append(np.stack([asked.before, after, asked.batch])[:, names == name])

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
    if model.fingerprint() != method.base:
        raise KGFlatError(
            f"{method.key} changed the model's own weights; set `model.change` to a Patch instead"
        )
    pairs["reworded"] += pairs["unseen_rewording"]

    report: dict[str, Any] = {"edit_set": edit_set.label, "rebuilt": edit_set.rebuilt, "method": method.key}
    report |= {"split": split, "protocol": protocol, "edits": len(edits), "batch_size": batch_size}
    errors, counts = {}, {}
    for name, (probe, metric) in FIGURES.items():
        ranks = torch.from_numpy(np.concatenate([np.empty((3, 0), dtype=np.int64), *pairs[probe]], axis=1))
        (report[name], errors[name]), counts[name] = _estimate(metric(), *ranks), ranks.shape[1]
    return report | {
        "ms_per_edit": 1000 * seconds / len(edits),
        "parameters": method.trained_parameters,
        "candidates": model.candidates_ranked
        + ", and the edits' answers" * (model.rank_limit is not None and not model.answers_compete),
        "inexact_ranks": ranker.inexact,
        "standard_errors": errors,
        "queries": counts,
        "edit_set_hash": edit_set.content_hash(),
        "base_model_hash": method.base,
    }


def _estimate(
    metric: Metric, before: Tensor, after: Tensor, batch: Tensor
) -> tuple[float | None, float | None]:
    """A figure and its standard error. A batch's queries share one change, so they are dropped together."""
    if not len(after):
        return None, None
    group = batch.unique(return_inverse=True)[1] % _GROUPS
    value, groups = float(metric(before, after)), int(group.max()) + 1
    if groups == 1:
        return value, None
    others = [float(metric(before[group != dropped], after[group != dropped])) for dropped in range(groups)]
    return value, float(np.std(others)) * math.sqrt(groups - 1)
