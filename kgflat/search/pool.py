"""The nodes among which a search chooses.

A round reads a few sizes from the device before it begins. Every shape within it follows from those, so a
GPU is never waited for in between.
"""

from functools import cached_property

import torch
from torch import Tensor

from kgflat.ragged import LOWEST_KEY, Grid, gather, indices, pick, sort_key, sum_by
from kgflat.search.step import Nodes, Round, Step


class Pool:
    """Nodes sorted by query, of which no query has more than `widest`, if that is known."""

    def __init__(
        self, step: Step, nodes: Nodes, queries: int, widest: int | None = None, family: Tensor | None = None
    ) -> None:
        """`family` numbers the nodes by their parents, where all are children from one round."""
        self.nodes, self.queries, self._step = nodes, queries, step
        self.grid = Grid.of_lists(nodes.query, queries, widest)
        self.family = family

    @cached_property
    def entity(self) -> Tensor:
        """-1 for a node that is no leaf."""
        return pick(self._step.trie.entity, self.nodes.node)

    @cached_property
    def place(self) -> Tensor:
        return pick(self._step.trie.start, self.nodes.node)

    @cached_property
    def key(self) -> Tensor:
        return sort_key(self.nodes.score, self.place)

    def best(self, key: Tensor, k: int) -> Tensor:
        """The indices `[queries, k]` of each query's highest keys above the lowest, best first, then -1."""
        keys, columns = self.grid.pad(key, LOWEST_KEY).topk(min(k, self.grid.columns), dim=1)
        starts = torch.searchsorted(self.nodes.query, torch.arange(self.queries, device=key.device))
        index = (starts[:, None] + columns).masked_fill(keys == LOWEST_KEY, -1)
        return torch.nn.functional.pad(index, (0, k - index.shape[1]), value=-1)

    def opened(self, chosen: Tensor, waiting: Tensor | None = None, freely: bool = False) -> Pool | None:
        """The pool after a round, or None if it would open nothing.

        Args:
            chosen: The indices of the nodes to open, sorted by query, with any number of -1 between them.
            waiting: Marks the nodes that stay in the pool, unless they are chosen. By default none does.
            freely: Whether a node has a child for every token.
        """
        nodes, chosen = self.nodes, chosen.flatten()
        branches = self._step.trie.fanout(gather(nodes.node, chosen, -1))
        each = torch.stack([(chosen >= 0).long(), branches, torch.zeros_like(branches)], dim=1)
        counts = sum_by(each, gather(nodes.query, chosen, 0), self.queries)
        if waiting is not None:
            waiting = torch.nn.functional.pad(waiting, (0, 1)).index_fill_(0, chosen, False)[:-1]
            counts[:, 2] = sum_by(waiting.long(), nodes.query, self.queries)
        opening, children, staying = counts.T.cpu().numpy()  # each [queries]: the round's only read
        if not opening.any():
            return None
        taken = nodes.take(pick(chosen, indices(chosen >= 0, int(opening.sum()))))
        opened = Round(taken, int((opening > 0).sum()), int(opening.max()), int(children.sum()))
        found, parent = self._step.expand_freely(opened) if freely else self._step.expand(opened)
        if freely:
            children = opening * (len(parent) // len(taken.node))
        widest = int((children + staying).max())
        if waiting is None or not staying.any():
            return Pool(self._step, found, self.queries, widest, family=parent)
        stayed = nodes.take(indices(waiting, int(staying.sum())))
        return Pool(self._step, Nodes.merge([stayed, found]), self.queries, widest)
