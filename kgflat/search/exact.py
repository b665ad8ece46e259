"""Exact top-k and ranks. A node's score bounds every entity below it, so most nodes are never opened."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgflat.ragged import Grid, pick
from kgflat.search.step import LOWEST_KEY, TIE, Nodes, Step, best, gather, sort_key
from kgflat.search.trie import Subtotals

# Nodes opened for a query in one round. Narrow rounds waste the fewest, and wide ones multiply fastest.
_FIRST_WIDTH, _LAST_WIDTH = 6, 256


def exact_top_k(step: Step, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best entities among `allowed` `[queries, entities]` and their scores, both `[queries, k]`.

    Where fewer than `k` are allowed, the rest are -1 and -inf.
    """

    def reaches_kth(nodes: Nodes, kth: Tensor) -> Tensor:
        return _key(step, nodes) >= pick(kth, nodes.query)

    leaves, _ = _search(step, step.roots(), allowed, k, reaches_kth)
    index = best(_key(step, leaves), leaves.query, len(allowed), k)
    return gather(step.trie.entity[leaves.node], index, -1), gather(leaves.score, index, -torch.inf)


def exact_ranks(step: Step, rivals: Tensor, query: Tensor, answers: Tensor, cap: int | None) -> Tensor:
    """The rank of each (query, answer) among `rivals` `[queries, entities]`, or `cap + 1` past the cap."""
    scores, passed = _descend(step, len(rivals), query, answers)
    bar = scores - TIE  # [answers]: a rival that reaches it is ahead
    bar_key = sort_key(bar, torch.full_like(query, rivals.shape[1]))

    def may_be_ahead(nodes: Nodes, kth: Tensor) -> Tensor:
        # An answer that enough rivals are sure to beat is past the cap, and needs no more search.
        undecided = bar.masked_fill(bar_key <= kth[query], torch.inf)
        lowest = bar.new_full((len(rivals),), torch.inf).scatter_reduce_(0, query, undecided, "amin")
        return nodes.score >= pick(lowest, nodes.query)

    no_bound = torch.full((len(rivals),), LOWEST_KEY, device=query.device)
    pool = Nodes.merge([nodes.take(may_be_ahead(nodes, no_bound)) for nodes in passed])
    # One more than the cap, since the answer may be among the rivals.
    leaves, kth = _search(step, pool, rivals, None if cap is None else cap + 1, may_be_ahead)
    found = Grid.of_lists(leaves.query, len(rivals)).pad(leaves.score, -torch.inf)
    ranks = 1 + (found[query] >= bar[:, None]).sum(1) - rivals[query, answers].long()
    return ranks if cap is None else ranks.masked_fill(bar_key <= kth[query], cap + 1).clamp_max(cap + 1)


def _descend(step: Step, queries: int, query: Tensor, answers: Tensor) -> tuple[Tensor, list[Nodes]]:
    """Open the paths to the answers: their scores, and the nodes reached but not opened."""
    trie = step.trie
    is_answer = torch.zeros(queries, len(trie.order), dtype=torch.bool, device=query.device)
    is_answer[query, answers] = True
    answers_below = Subtotals(trie, is_answer)
    scores = torch.zeros(is_answer.shape, device=query.device)
    nodes, passed = step.roots(), []
    while len(nodes.node):
        children, _ = step.expand(nodes)
        on_path, entity = answers_below(children.query, children.node) > 0, pick(trie.entity, children.node)
        arrived = on_path & (entity >= 0)
        scores[children.query[arrived], entity[arrived]] = children.score[arrived]
        nodes = children.take(on_path & ~arrived)
        # NaN reaches no bar, which drops the opened nodes without a copy of their many siblings.
        passed.append(children._replace(score=children.score.masked_fill(on_path & ~arrived, torch.nan)))
    return scores[query, answers], passed


def _search(
    step: Step, pool: Nodes, wanted: Tensor, k: int | None, keep: Callable[[Nodes, Tensor], Tensor]
) -> tuple[Nodes, Tensor]:
    """Open the best nodes in rounds, until only leaves are left.

    `keep` prunes the pool, given for each query a key that `k` wanted entities are sure to reach.
    Returns the leaves and that key.
    """
    trie, queries, width = step.trie, len(wanted), _FIRST_WIDTH
    wanted_below = Subtotals(trie, wanted)
    kth = torch.full((queries,), LOWEST_KEY, device=wanted.device)
    while True:
        below = wanted_below(pool.query, pool.node)
        if k is not None:
            sure = _sure_keys(step, pool, below)
            kth = kth.maximum(gather(sure, best(sure, pool.query, queries, k)[:, -1], LOWEST_KEY))
        pool = pool.take((below > 0) & keep(pool, kth))
        key = _key(step, pool).masked_fill(pick(trie.entity, pool.node) >= 0, LOWEST_KEY)
        chosen = best(key, pool.query, queries, width)
        chosen = chosen[chosen >= 0]
        if not len(chosen):
            return pool, kth
        children, _ = step.expand(pool.take(chosen))
        waiting = torch.ones_like(pool.query, dtype=torch.bool).index_fill_(0, chosen, False)
        pool = Nodes.merge([pool.take(waiting), children.take(keep(children, kth))])
        width = min(width * 3 // 2, _LAST_WIDTH)


def _key(step: Step, nodes: Nodes) -> Tensor:
    return sort_key(nodes.score, pick(step.trie.start, nodes.node))


def _sure_keys(step: Step, nodes: Nodes, wanted_below: Tensor) -> Tensor:
    """For each node, a key that some wanted entity below it is sure to reach."""
    size, is_leaf = pick(step.trie.size, nodes.node), pick(step.trie.entity, nodes.node) >= 0
    # Of n entities that share a node's mass, one has at least an n-th.
    score = torch.where(is_leaf, nodes.score, nodes.score - size.log() - TIE)
    known = (wanted_below == size) & (is_leaf | step.conserves_mass)
    return sort_key(score, pick(step.trie.start, nodes.node)).masked_fill(~known, LOWEST_KEY)
