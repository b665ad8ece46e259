"""The arithmetic of ranking metrics, free of state."""

import torch
from torch import Tensor


def check_ranks(ranks: Tensor) -> None:
    if ranks.ndim != 1 or ranks.is_floating_point() or (ranks < 1).any():
        raise ValueError("ranks must be a vector of integers that start at 1")


def reciprocal_ranks(ranks: Tensor, cap: int | None) -> Tensor:
    """One over each rank, and zero for a rank past the cap. [queries] -> float64 [queries].

    >>> reciprocal_ranks(torch.tensor([1, 4, 41]), cap=40).tolist()
    [1.0, 0.25, 0.0]
    """
    reciprocals = ranks.double().reciprocal()
    return reciprocals if cap is None else reciprocals * hits(ranks, cap)


def hits(ranks: Tensor, k: int) -> Tensor:
    """One for each rank up to `k`, and zero for the rest. [queries] -> float64 [queries].

    >>> hits(torch.tensor([1, 3, 4]), k=3).tolist()
    [1.0, 1.0, 0.0]
    """
    return (ranks <= k).double()


def power_sums(values: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """Each group's count, sum and sum of squares, which add up across batches and processes.

    `values` and `groups` are [queries]; the result is [num_groups, 3].

    >>> power_sums(torch.tensor([1.0, 0.5, 0.5]), torch.tensor([0, 1, 1]), num_groups=2).tolist()
    [[1.0, 1.0, 1.0], [2.0, 1.0, 0.5]]
    """
    powers = torch.stack([torch.ones_like(values), values, values.square()], dim=-1)  # [queries, 3]
    return powers.new_zeros(num_groups, 3).index_add_(0, groups, powers)


def mean(sums: Tensor) -> Tensor:
    """The mean behind `power_sums`, or NaN for no values. [..., 3] -> [...]."""
    count, total, _ = sums.unbind(-1)
    return total / count


def standard_error(sums: Tensor) -> Tensor:
    """The standard error of that mean, or NaN for fewer than two values. [..., 3] -> [...]."""
    count, total, squares = sums.unbind(-1)
    # Rounding can push the squared deviations of equal values just below zero.
    variance = (squares - total.square() / count).clamp(min=0) / (count - 1)
    return (variance / count).sqrt().masked_fill(count < 2, torch.nan)
