"""The editing metrics of KGEditor (Cheng and others, 2024), over ranks before and after an edit."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from kgflat.metrics import functional


class EditMetric(Metric):
    """Compares two sums over queries: of what their ranks earn before an edit, and after it."""

    is_differentiable = False
    full_state_update = False

    def __init__(self, name: str, **kwargs: Any) -> None:
        """`name` names the state, and must differ between metrics that give different credit."""
        super().__init__(**kwargs)
        self._state_name = f"{name}_sums"
        self.add_state(self._state_name, default=torch.zeros(2, dtype=torch.float64), dist_reduce_fx="sum")

    @abstractmethod
    def credit(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """What each query adds to the two sums, both `[queries]`."""

    def update(self, before: Tensor, after: Tensor) -> None:
        """Add the 1-based ranks of the same answers before and after editing, both int64 `[queries]`."""
        functional.check_ranks(before)
        functional.check_ranks(after)
        if before.shape != after.shape:
            raise ValueError("there must be as many ranks after the edit as before it")
        self.sums.add_(torch.stack([credit.double().sum() for credit in self.credit(before, after)]))

    @property
    def sums(self) -> Tensor:
        """Of the credit before the edit, and after it, `[2]`."""
        return getattr(self, self._state_name)


class _AtK(EditMetric):
    higher_is_better = True

    def __init__(self, k: int, **kwargs: Any) -> None:
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        super().__init__(f"{type(self).__name__}_{k}", **kwargs)
        self.k = k

    def compute(self) -> Tensor:
        return self.sums[1] / self.sums[0]


class SuccessAtK(_AtK):
    """Succ@k: the share of edits whose new answer has a rank up to `k` after editing."""

    def credit(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ones_like(before), functional.hits(after, self.k)


class RetentionAtK(_AtK):
    """RK@k: the locality queries with a rank up to `k` after editing, over those before; NaN if none was.

    As published, a query that rises into the top `k` makes up for one that falls out, so it can exceed one.
    """

    def credit(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        return functional.hits(before, self.k), functional.hits(after, self.k)


class _RankChange(EditMetric):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__("rank", **kwargs)

    def credit(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        return before, after


class EditedRankChange(_RankChange):
    """ER_roc: the change in the edits' mean rank, over their mean rank before. Ranks must be uncapped."""

    higher_is_better = True

    def compute(self) -> Tensor:
        before, after = self.sums
        return (after - before).abs() / before


class RetainedRankChange(_RankChange):
    """RK_roc: the change in the locality queries' mean rank, over that after. Ranks must be uncapped."""

    higher_is_better = False

    def compute(self) -> Tensor:
        before, after = self.sums
        return (after - before).abs() / after
