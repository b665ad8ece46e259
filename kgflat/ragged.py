"""Batched operations on lists of unequal length, held end to end in one tensor.

`owner[i]` always names the list that item `i` belongs to. A function that takes an optional size waits for
the device to learn it, unless it is given.
"""

import torch
from torch import Tensor

LOWEST_KEY = torch.iinfo(torch.int64).min  # below every `sort_key`


def spread(counts: Tensor, items: int | None = None) -> tuple[Tensor, Tensor]:
    """For lists of these lengths, each item's owner and its place in that list."""
    return runs(torch.zeros_like(counts), counts, items)


def runs(starts: Tensor, counts: Tensor, items: int | None = None) -> tuple[Tensor, Tensor]:
    """The same, with each list's places counted from its own start."""
    owner = torch.repeat_interleave(counts, output_size=items)
    shift = starts - (counts.cumsum(0) - counts)
    return owner, pick(shift, owner).add_(torch.arange(len(owner), device=counts.device))


def indices(mask: Tensor, count: int) -> Tensor:
    """Where a flat mask is true, which it is `count` times."""
    return torch.nonzero_static(mask, size=count)[:, 0]


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]` for a flat index, which this way is several times faster, forwards and backwards."""
    return values.index_select(0, index)


def sum_by(values: Tensor, owner: Tensor, lists: int) -> Tensor:
    """Sum `[items, ...]` into `[lists, ...]`."""
    return values.new_zeros(lists, *values.shape[1:]).index_add_(0, owner, values)


def log_sum_by(logs: Tensor, owner: Tensor, lists: int) -> Tensor:
    """`logsumexp` of `[items]` within each list, `[lists]`."""
    largest, log_totals, _ = _shifted(logs, owner, lists)
    return largest + log_totals


def log_softmax_by(logits: Tensor, owner: Tensor, lists: int) -> Tensor:
    """Normalise logits `[items]` within each list."""
    _, log_totals, shifted = _shifted(logits, owner, lists)
    return shifted - pick(log_totals, owner)


def _shifted(logs: Tensor, owner: Tensor, lists: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each list's largest item; and with that taken off, each list's `logsumexp` and the items."""
    largest = logs.new_full((lists,), -torch.inf).scatter_reduce_(0, owner, logs.detach(), "amax")
    shifted = logs - pick(largest, owner)
    # Thousands of terms added one by one drift by 1e-4 in single precision.
    totals = sum_by(shifted.exp().double(), owner, lists)
    return largest, totals.log().to(logs.dtype), shifted


def places(owner: Tensor, lists: int) -> Tensor:
    """Each item's place in its list, given sorted owners."""
    starts = torch.searchsorted(owner, torch.arange(lists, device=owner.device))
    return torch.arange(len(owner), device=owner.device) - pick(starts, owner)


def strongest(strength: Tensor, eligible: Tensor, owner: Tensor, lists: int, count: int) -> Tensor:
    """The indices of each list's `count` strongest eligible items. Needs sorted owners, strength >= 0."""
    index = eligible.nonzero()[:, 0]
    strength, owner = pick(strength.detach().float(), index), pick(owner, index)
    # The bits of a positive float sort as it does, so one stable sort orders by owner, then strength.
    order = ((owner << 32) - strength.view(torch.int32)).argsort(stable=True)
    return pick(index, order[places(owner, lists) < count])


def number(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """`torch.unique(keys, return_inverse=True)` for keys below `bound`. Marking them beats sorting many."""
    if bound > 64 * len(keys):
        return torch.unique(keys, return_inverse=True)
    distinct = keys.new_zeros(bound, dtype=torch.bool).index_fill_(0, keys, True).nonzero()[:, 0]
    index = keys.new_empty(bound, dtype=torch.int32)
    index.index_copy_(0, distinct, torch.arange(len(distinct), dtype=torch.int32, device=keys.device))
    return distinct, pick(index, keys).long()


def sort_key(score: Tensor, place: Tensor) -> Tensor:
    """One integer that orders by score, and equal scores by lowest place, so that no order is arbitrary."""
    bits = score.float().view(torch.int32)
    return torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits).long().bitwise_left_shift_(32).sub_(place)


def gather(values: Tensor, index: Tensor, missing: float) -> Tensor:
    """`values[index]`, with `missing` where the index is -1."""
    if not len(values):
        return values.new_full(index.shape, missing)
    return values[index].masked_fill_(index < 0, missing)


class Grid:
    """Moves items between the flat form `[items, ...]` and the padded form `[rows, columns, ...]`."""

    def __init__(self, row: Tensor, column: Tensor, rows: int, columns: int | None = None) -> None:
        self.rows = rows
        self.columns = columns or (int(column.max()) + 1 if len(column) else 1)
        self._cell = row * self.columns + column

    @classmethod
    def of_lists(cls, owner: Tensor, lists: int, columns: int | None = None) -> Grid:
        """One row for each list, given sorted owners."""
        return cls(owner, places(owner, lists), lists, columns)

    def pad(self, items: Tensor, fill: float = 0) -> Tensor:
        padded = items.new_full((self.rows * self.columns, *items.shape[1:]), fill)
        return padded.index_copy_(0, self._cell, items).unflatten(0, (self.rows, self.columns))

    def unpad(self, padded: Tensor) -> Tensor:
        return pick(padded.flatten(0, 1), self._cell)
