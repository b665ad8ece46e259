"""The step function that every search calls, and the nodes that pass through it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from kgflat.ragged import pick
from kgflat.search.trie import Trie

# Log-probabilities this close are a tie, which counts against the gold answer. Equal scores reach
# different entities through different sums, so rounding must not be what decides.
TIE = 1e-4


class Nodes(NamedTuple):
    """Trie nodes of a batch of queries. Every field has a row for each."""

    query: Tensor
    node: Tensor  # -1 once unconstrained decoding has left the trie
    token: Tensor
    score: Tensor  # a leaf's log-probability; elsewhere an upper bound on those of the entities below
    parent: Tensor  # this field and the next are the step function's own, and a search only carries them
    carried: Tensor

    def take(self, index: Tensor) -> Nodes:
        return Nodes(*(pick(field, index) for field in self))

    def where(self, mask: Tensor) -> Nodes:
        """This waits for the device, so it has no place within a round."""
        return self.take(mask.nonzero()[:, 0])

    @staticmethod
    def merge(parts: Sequence[Nodes]) -> Nodes:
        """Join parts, sorted by query."""
        joined = Nodes(*(torch.cat(fields) for fields in zip(*parts, strict=True)))
        return joined.take(joined.query.argsort(stable=True))


class Round(NamedTuple):
    """The nodes to open next, sorted by query, with the sizes that the step would else have to wait for."""

    nodes: Nodes
    queries: int  # that have any of them
    widest: int  # the most that one query has
    children: int  # in the trie


class Step(Protocol):
    """Scores the children of trie nodes for one batch of queries."""

    trie: Trie
    conserves_mass: bool  # whether a node's probability is all passed on to its children
    end_token: int

    def roots(self) -> Nodes:
        """The root, once for each query."""

    def expand(self, opened: Round) -> tuple[Nodes, Tensor]:
        """The children in the trie, in the order of their parents, and for each its parent's index."""

    def expand_freely(self, opened: Round) -> tuple[Nodes, Tensor]:
        """The same, with a child for every token of the vocabulary."""
