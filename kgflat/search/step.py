"""The step function that every search calls, and the nodes that pass through it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from kgflat.ragged import Grid, pick
from kgflat.search.trie import Trie

# Log-probabilities this close are a tie, which counts against the gold answer. Equal scores reach
# different entities through different sums, so rounding must not be what decides.
TIE = 1e-4
LOWEST_KEY = torch.iinfo(torch.int64).min


class Nodes(NamedTuple):
    """Trie nodes of a batch of queries. Every field has a row for each."""

    query: Tensor
    node: Tensor  # -1 once unconstrained decoding has left the trie
    token: Tensor
    score: Tensor  # a leaf's log-probability; elsewhere an upper bound on those of the entities below
    parent: Tensor  # this field and the next are the step function's own, and a search only carries them
    carried: Tensor

    def take(self, index: Tensor) -> "Nodes":
        """The nodes at these indices, or where this mask is true."""
        if index.dtype == torch.bool:
            index = index.nonzero()[:, 0]
        return Nodes(*(pick(field, index) for field in self))

    @staticmethod
    def merge(parts: Sequence["Nodes"]) -> "Nodes":
        """Join parts, sorted by query."""
        joined = Nodes(*(torch.cat(fields) for fields in zip(*parts, strict=True)))
        return joined.take(joined.query.argsort(stable=True))


class Step(Protocol):
    """Scores the children of trie nodes for one batch of queries. Nodes come and go sorted by query."""

    trie: Trie
    conserves_mass: bool  # whether a node's probability is all passed on to its children
    end_token: int

    def roots(self) -> Nodes:
        """The root, once for each query."""

    def expand(self, nodes: Nodes) -> tuple[Nodes, Tensor]:
        """The children in the trie, and for each its parent's index in `nodes`."""

    def expand_freely(self, nodes: Nodes) -> tuple[Nodes, Tensor]:
        """The same, with a child for every token of the vocabulary."""


def sort_key(score: Tensor, place: Tensor) -> Tensor:
    """One integer that orders by score, and equal scores by lowest place, so that no order is arbitrary."""
    bits = score.float().view(torch.int32).long()
    return (torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits) << 32) - place


def best(key: Tensor, owner: Tensor, lists: int, k: int) -> Tensor:
    """The indices `[lists, k]` of each list's highest keys, best first, then -1. Owners are sorted."""
    grid = Grid.of_lists(owner, lists)
    keys, columns = grid.pad(key, LOWEST_KEY).topk(min(k, grid.columns), dim=1)
    starts = torch.searchsorted(owner, torch.arange(lists, device=owner.device))
    index = (starts[:, None] + columns).masked_fill(keys == LOWEST_KEY, -1)
    return torch.nn.functional.pad(index, (0, k - index.shape[1]), value=-1)


def gather(values: Tensor, index: Tensor, missing: float) -> Tensor:
    """`values[index]`, with `missing` where `best` gave -1."""
    return torch.cat([values, values.new_full((1,), missing)])[index]
