"""Exact top-k and ranks. A node's score bounds every entity below it, so most nodes are never opened."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgflat.ragged import Grid, pick
from kgflat.search.step import LOWEST_KEY, TIE, Nodes, Step, best, gather, sort_key
from kgflat.search.trie import Subtotals

# Nodes opened for a query in one round. Narrow rounds waste the fewest, and wide ones multiply fastest.
_FIRST_WIDTH, _LAST_WIDTH = 6, 256


def exact_top_k(
    step: Step, allowed: Tensor, k: int, budget: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The best entities among `allowed` `[queries, entities]` and their scores, both `[queries, k]`.

    Where fewer than `k` are allowed, the rest are -1 and -inf. A query that has opened `budget` nodes goes on
    as a beam of `k`, and may miss better entities. The third result marks those that may have, `[queries]`.
    """

    def reaches_kth(nodes: Nodes, kth: Tensor) -> Tensor:
        return _key(step, nodes) >= pick(kth, nodes.query)

    queries, trie = len(allowed), step.trie
    allowed_below = Subtotals(trie, allowed)
    pool, _ = _search(step, step.roots(), allowed_below, queries, k, reaches_kth, budget)
    missed = torch.full((queries,), LOWEST_KEY, device=allowed.device)  # the best key of a node left closed
    while (is_open := pick(trie.entity, pool.node) < 0).any():
        key = _key(step, pool).masked_fill(~is_open, LOWEST_KEY)
        beam = best(key, pool.query, queries, k + 1)
        missed, beam = missed.maximum(gather(key, beam[:, k], LOWEST_KEY)), beam[:, :k]
        children, _ = step.expand(pool.take(beam[beam >= 0]))
        pool = Nodes.merge(
            [pool.take(~is_open), children.take(allowed_below(children.query, children.node) > 0)]
        )
    key = _key(step, pool)
    index = best(key, pool.query, queries, k)
    cut_short = missed > gather(key, index[:, -1], LOWEST_KEY)
    return gather(trie.entity[pool.node], index, -1), gather(pool.score, index, -torch.inf), cut_short


def exact_ranks(
    step: Step, rivals: Tensor, query: Tensor, answers: Tensor, cap: int | None, budget: int | None = None
) -> tuple[Tensor, Tensor]:
    """The rank of each (query, answer) among `rivals` `[queries, entities]`, or `cap + 1` past the cap.

    Where `budget` nodes of a query did not settle a rank, it is the worst that is still possible. The second
    result marks those.
    """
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
    rivals_below, k = Subtotals(step.trie, rivals), None if cap is None else cap + 1
    pool, kth = _search(step, pool, rivals_below, len(rivals), k, may_be_ahead, budget)

    by_query = Grid.of_lists(pool.query, len(rivals))
    lowered, order = by_query.pad(-pool.score, torch.inf).sort()
    asked = Grid.of_lists(query, len(rivals))
    reaching = asked.unpad(torch.searchsorted(lowered, asked.pad(-bar), right=True))

    def ranks_if(ahead: Tensor) -> Tensor:
        """If so many rivals below each node score as high as it does."""
        totals = torch.nn.functional.pad(by_query.pad(ahead).gather(1, order).cumsum(1), (1, 0))
        ranks = 1 + totals[query, reaching] - rivals[query, answers].long()
        return ranks if k is None else ranks.masked_fill(bar_key <= kth[query], k).clamp_max(k)

    worst = ranks_if(rivals_below(pool.query, pool.node))
    return worst, worst != ranks_if(pick(step.trie.entity, pool.node) >= 0)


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
    step: Step,
    pool: Nodes,
    wanted_below: Subtotals,
    queries: int,
    k: int | None,
    keep: Callable[[Nodes, Tensor], Tensor],
    budget: int | None,
) -> tuple[Nodes, Tensor]:
    """Open the best nodes in rounds, until a query has only leaves left or has opened `budget` nodes.

    `keep` prunes the pool, given for each query a key that `k` wanted entities are sure to reach.
    Returns the pool and that key.
    """
    trie, width = step.trie, _FIRST_WIDTH
    kth = torch.full((queries,), LOWEST_KEY, device=pool.query.device)
    opened = torch.zeros_like(kth)
    while True:
        below = wanted_below(pool.query, pool.node)
        if k is not None:
            sure = _sure_keys(step, pool, below)
            kth = kth.maximum(gather(sure, best(sure, pool.query, queries, k)[:, -1], LOWEST_KEY))
        pool = pool.take((below > 0) & keep(pool, kth))
        key = _key(step, pool).masked_fill(pick(trie.entity, pool.node) >= 0, LOWEST_KEY)
        chosen = best(key, pool.query, queries, width)
        if budget is not None:
            chosen = chosen.masked_fill(
                opened[:, None] + torch.arange(width, device=key.device) >= budget, -1
            )
            opened += (chosen >= 0).sum(1)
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
