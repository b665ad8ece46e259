"""torchmetrics classes over ranks, overall or by group."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from kgflat.metrics import functional


class RankMetric(Metric):
    """The mean, over queries, of the credit that each query's rank earns.

    Results are scalars. With `num_groups`, `update` also takes each query's group, such as its direction or
    its relation, and results are [num_groups], with NaN for a group that has no queries.

    Args:
        name: Names the state, and must differ between metrics that give different credit.
        num_groups: How many groups to keep apart, or None for one overall figure.
        **kwargs: The options of `torchmetrics.Metric`.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    def __init__(self, name: str, num_groups: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_groups = num_groups
        # A MetricCollection merges for good any metrics whose states have equal names and, after the first
        # batch, equal values. Hits@1 and Hits@10 can agree on one batch, so their names must not.
        self._state_name = f"{name}_sums"
        sums = torch.zeros(1 if num_groups is None else num_groups, 3, dtype=torch.float64)
        self.add_state(self._state_name, default=sums, dist_reduce_fx="sum")

    @abstractmethod
    def credit(self, ranks: Tensor) -> Tensor:
        """What each rank earns. [queries] -> float64 [queries]."""

    def update(self, ranks: Tensor, groups: Tensor | None = None) -> None:
        """Add a batch of 1-based ranks, and their groups if this metric has any. Both are int64 [queries]."""
        functional.check_ranks(ranks)
        if (groups is None) != (self.num_groups is None):
            raise ValueError("groups and num_groups must be given together")
        sums = getattr(self, self._state_name)
        if groups is None:
            groups = torch.zeros_like(ranks)
        elif groups.shape != ranks.shape or ((groups < 0) | (groups >= len(sums))).any():
            raise ValueError(f"groups must hold one index from 0 to {len(sums) - 1} for each rank")
        sums += functional.power_sums(self.credit(ranks), groups, len(sums))

    def compute(self) -> Tensor:
        """The mean credit so far."""
        return functional.mean(self._sums())

    def standard_error(self) -> Tensor:
        """The standard error of `compute`, taking queries as independent draws; NaN for fewer than two."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return functional.standard_error(self._sums())

    def _sums(self) -> Tensor:
        sums: Tensor = getattr(self, self._state_name)  # [groups, 3]
        return sums[0] if self.num_groups is None else sums


class MeanReciprocalRank(RankMetric):
    """The mean of one over the rank. A rank past `cap` is a miss and earns nothing; None lifts the cap.

    >>> mrr = MeanReciprocalRank(cap=40)
    >>> mrr.update(torch.tensor([1, 2, 4, 41]))
    >>> mrr.compute().item()
    0.4375

    >>> by_direction = MeanReciprocalRank(cap=40, num_groups=2)
    >>> by_direction.update(torch.tensor([1, 2, 4, 41]), groups=torch.tensor([0, 0, 1, 1]))
    >>> by_direction.compute().tolist()
    [0.75, 0.125]
    """

    def __init__(self, cap: int | None = None, *, num_groups: int | None = None, **kwargs: Any) -> None:
        if cap is not None and cap < 1:
            raise ValueError(f"the rank cap must be at least 1, not {cap}")
        super().__init__(f"reciprocal_rank_to_{cap}", num_groups, **kwargs)
        self.cap = cap

    def credit(self, ranks: Tensor) -> Tensor:
        return functional.reciprocal_ranks(ranks, self.cap)


class HitsAtK(RankMetric):
    """The share of queries with a rank up to `k`. Ranks must come from a search whose cap is at least `k`.

    >>> hits = HitsAtK(3)
    >>> hits.update(torch.tensor([1, 2, 3, 41]))
    >>> hits.compute().item(), hits.standard_error().item()
    (0.75, 0.25)
    """

    def __init__(self, k: int, *, num_groups: int | None = None, **kwargs: Any) -> None:
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        super().__init__(f"hits_at_{k}", num_groups, **kwargs)
        self.k = k

    def credit(self, ranks: Tensor) -> Tensor:
        return functional.hits(ranks, self.k)
