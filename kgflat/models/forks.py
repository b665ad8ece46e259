"""The places where a model chooses, as an editor sees them.

A model reaches an answer by choosing one *branch* at each *fork* of its path. The seq2seq model forks at
every trie node, and the masked model once, into all entities. An edit adds *offsets* to the branches' logits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kgflat.ragged import log_sum_by, pick, spread


class Forks(NamedTuple):
    """What the unedited model computes at some forks, which are sorted by query and then by `first`."""

    query: Tensor  # [forks], like the next three
    first: Tensor  # a fork's branches are numbered from this one on
    size: Tensor
    rest: Tensor  # the log-probability of taking no branch; -inf unless the model can leave its trie
    states: Tensor  # [forks, width]: what an extra FFN reads; of width zero unless they were asked for
    log_probs: Tensor  # [sum of the sizes]: of each branch, given its fork

    def branches(self) -> tuple[Tensor, Tensor]:
        """The fork and the branch of each item of `log_probs`."""
        fork, place = spread(self.size)
        return fork, pick(self.first, fork) + place

    def locate(self, query: Tensor, branch: Tensor) -> tuple[Tensor, Tensor]:
        """For branches that these forks have, each one's fork and its place in `log_probs`."""
        fork = torch.searchsorted((self.query << 32) + self.first, (query << 32) + branch, right=True) - 1
        return fork, pick(self.starts() - self.first, fork) + branch

    def take(self, forks: Tensor) -> Forks:
        fork, place = spread(pick(self.size, forks))
        items = pick(pick(self.starts(), forks), fork) + place
        return Forks(*(pick(field, items if field is self.log_probs else forks) for field in self))

    @staticmethod
    def join(parts: Sequence[Forks]) -> Forks:
        """One batch out of several, whose queries keep their numbers."""
        return Forks(*(torch.cat(fields) for fields in zip(*parts, strict=True)))

    def starts(self) -> Tensor:
        """Where each fork's branches begin in `log_probs`."""
        return self.size.cumsum(0) - self.size


def log_totals(log_probs: Tensor, offsets: Tensor, fork: Tensor, rest: Tensor) -> Tensor:
    """What each fork's probabilities sum to with these offsets, `[forks]`. Dividing by it renormalises."""
    return torch.logaddexp(log_sum_by(log_probs + offsets, fork, len(rest)), rest)
