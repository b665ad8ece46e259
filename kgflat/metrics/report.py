"""Every figure of an evaluation, as plain values ready for JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kgflat.metrics.ranking import HitsAtK, MeanReciprocalRank, RankMetric

REPORTED_HITS = (1, 3, 10)


def ranking_report(
    ranks: Tensor,
    *,
    cap: int | None,
    sampled: bool,
    groups: Mapping[str, tuple[Tensor, Sequence[str]]] = {},
) -> dict[str, Any]:
    """Summarise ranks, overall and by group.

    Args:
        ranks: int64 [queries], 1-based and filtered.
        cap: The rank at which the search stopped, or None if it was lifted. Ranks past it are misses.
        sampled: Whether the queries are a sample, whose figures need standard errors.
        groups: For each way to split the queries, their group indices, int64 [queries], and the group names.

    Returns:
        "mrr"; "hits@1", "hits@3" and "hits@10", as far as the cap lets them be known; "mrr_upper_bound",
        which puts every miss just past the cap; "rank_cap"; and "queries". A sample adds "mrr_se",
        "hits@1_se" and so on, which are None for a single query. Each item of `groups` adds `by_<key>`,
        which maps the name of every group that has queries to the same figures.

    >>> ranks, directions = torch.tensor([1, 2, 1, 4]), torch.tensor([0, 0, 1, 1])
    >>> groups = {"direction": (directions, ["tail", "head"])}
    >>> report = ranking_report(ranks, cap=3, sampled=False, groups=groups)
    >>> report["mrr"], report["mrr_upper_bound"], "hits@10" in report
    (0.625, 0.6875, False)
    >>> report["by_direction"]["head"]
    {'mrr': 0.5, 'hits@1': 0.5, 'hits@3': 0.5, 'mrr_upper_bound': 0.625, 'rank_cap': 3, 'queries': 2}
    """
    if not ranks.numel():
        raise ValueError("there are no ranks to report")
    ranks = ranks.cpu()  # Not every accelerator has float64.
    (report,) = _figures_by_group(ranks, torch.zeros_like(ranks), 1, cap, sampled)
    for key, (indices, names) in groups.items():
        rows = _figures_by_group(ranks, indices.cpu().long(), len(names), cap, sampled)
        report[f"by_{key}"] = {name: row for name, row in zip(names, rows, strict=True) if row["queries"]}
    return report


def _figures_by_group(
    ranks: Tensor, groups: Tensor, num_groups: int, cap: int | None, sampled: bool
) -> list[dict[str, Any]]:
    # The caller holds all the ranks, so no other process must be waited for.
    options: dict[str, Any] = {"num_groups": num_groups, "sync_on_compute": False}
    metrics: dict[str, RankMetric] = {"mrr": MeanReciprocalRank(cap, **options)}
    metrics |= {f"hits@{k}": HitsAtK(k, **options) for k in REPORTED_HITS if cap is None or k <= cap}
    for metric in metrics.values():
        metric.update(ranks, groups)
    upper_bound = MeanReciprocalRank(None, **options)
    upper_bound.update(ranks if cap is None else ranks.clamp(max=cap + 1), groups)

    columns: dict[str, Sequence[float | None]] = {
        **{name: _column(metric.compute()) for name, metric in metrics.items()},
        "mrr_upper_bound": _column(upper_bound.compute()),
        "rank_cap": [cap] * num_groups,
        "queries": groups.bincount(minlength=num_groups).tolist(),
    }
    if sampled:
        columns |= {f"{name}_se": _column(metric.standard_error()) for name, metric in metrics.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _column(figures: Tensor) -> list[float | None]:
    # torchmetrics squeezes a single group's result to a scalar, and JSON has no NaN.
    return [None if math.isnan(figure) else figure for figure in figures.reshape(-1).tolist()]
