"""The layer that grows: slots, each of which adds an offset to one branch's logit while its gate is open.

A gate opens in two steps. Once for each query, its entity's text must come near enough to the slot's key,
under the slot's relation and time. The slot then acts at one fork alone.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgflat.graph.queries import matching
from kgflat.matmul import linear
from kgflat.models.keys import WIDTH


class Fired(NamedTuple):
    """Offsets on single branches. Every field is `[slots]`, and no (query, branch) is repeated."""

    query: Tensor
    branch: Tensor
    offset: Tensor


@dataclass(frozen=True)
class Slots:
    """The slots of all queries about one entity share a key. Everything stays on the CPU."""

    owners: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))  # [keys]: entities
    keys: Tensor = field(default_factory=lambda: torch.empty(0, WIDTH))  # [keys, width]
    # [keys]: the cosine that opens the gate. Above one, where another entity reads just the same, the gate
    # asks for the owner itself, and for a cosine of two less.
    thresholds: Tensor = field(default_factory=lambda: torch.empty(0))
    # [slots, 5], sorted: a query; then an answer and a depth, which name a branch however the trie grows
    places: Tensor = field(default_factory=lambda: torch.empty(0, 5, dtype=torch.long))
    offsets: Tensor = field(default_factory=lambda: torch.empty(0))  # [slots]

    def __len__(self) -> int:
        return len(self.offsets)

    def fire(self, queries: np.ndarray, keys: Tensor, paths: Tensor) -> Fired | None:
        """For queries `[queries, 3]` whose entities' text has these keys, and a predictor's `paths`."""
        margins = linear(keys, self.keys) - self.thresholds  # [queries, keys]
        twins = (self.thresholds > 1).nonzero()[:, 0]
        margins[:, twins] += 2 * (self.owners[twins] == torch.tensor(queries[:, :1]))
        margin, nearest = margins.max(1)
        read_as = np.column_stack([self.owners[nearest].masked_fill(margin < 0, -1), queries[:, 1:]])
        query, slot = map(torch.from_numpy, matching(read_as, self.places.numpy()))
        if not len(slot):
            return None
        answer, depth = self.places[slot, 3:].to(paths.device).T
        return Fired(query.to(paths.device), paths[answer, depth], self.offsets[slot].to(paths.device))
