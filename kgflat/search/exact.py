"""Exact top-k and ranks. A node's score bounds every entity below it, so most nodes are never opened."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgflat.ragged import LOWEST_KEY, Grid, gather, pick, sort_key
from kgflat.search.pool import Pool
from kgflat.search.step import TIE, Nodes, Step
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

    def reaches_kth(pool: Pool, kth: Tensor) -> Tensor:
        return pool.key >= pick(kth, pool.nodes.query)

    allowed_below = Subtotals(step.trie, allowed)
    pool, _ = _search(step, Pool(step, step.roots(), len(allowed), 1), allowed_below, k, reaches_kth, budget)
    missed = torch.full((len(allowed),), LOWEST_KEY, device=allowed.device)  # the best key left closed
    while True:
        wanted, is_leaf = allowed_below(pool.nodes.query, pool.nodes.node) > 0, pool.entity >= 0
        beam = pool.best(pool.key.masked_fill(is_leaf | ~wanted, LOWEST_KEY), k + 1)
        missed = missed.maximum(gather(pool.key, beam[:, k], LOWEST_KEY))
        if (following := pool.opened(beam[:, :k], waiting=is_leaf & wanted)) is None:
            break
        pool = following
    index = pool.best(pool.key.masked_fill(~wanted, LOWEST_KEY), k)
    cut_short = missed > gather(pool.key, index[:, -1], LOWEST_KEY)
    return gather(pool.entity, index, -1), gather(pool.nodes.score, index, -torch.inf), cut_short


def exact_ranks(
    step: Step, rivals: Tensor, query: Tensor, answers: Tensor, cap: int | None, budget: int | None = None
) -> tuple[Tensor, Tensor]:
    """The rank of each (query, answer) among `rivals` `[queries, entities]`, or `cap + 1` past the cap.

    Where `budget` nodes of a query did not settle a rank, it is the worst that is still possible. The second
    result marks those.
    """
    queries = len(rivals)
    scores, passed = _descend(step, queries, query, answers)
    bar = scores - TIE  # [answers]: a rival that reaches it is ahead
    bar_key = sort_key(bar, torch.full_like(query, rivals.shape[1]))

    def may_be_ahead(nodes: Nodes, kth: Tensor) -> Tensor:
        # An answer that enough rivals are sure to beat is past the cap, and needs no more search.
        undecided = bar.masked_fill(bar_key <= kth[query], torch.inf)
        lowest = bar.new_full((queries,), torch.inf).scatter_reduce_(0, query, undecided, "amin")
        return nodes.score >= pick(lowest, nodes.query)

    no_bound = torch.full((queries,), LOWEST_KEY, device=query.device)
    pool = Pool(step, Nodes.merge([nodes.where(may_be_ahead(nodes, no_bound)) for nodes in passed]), queries)
    # One more than the cap, since the answer may be among the rivals.
    rivals_below, k = Subtotals(step.trie, rivals), None if cap is None else cap + 1
    pool, kth = _search(step, pool, rivals_below, k, lambda own, kth: may_be_ahead(own.nodes, kth), budget)

    lowered, order = pool.grid.pad(-pool.nodes.score, torch.inf).sort()
    asked = Grid.of_lists(query, queries)
    reaching = asked.unpad(torch.searchsorted(lowered, asked.pad(-bar), right=True))

    def ranks_if(ahead: Tensor) -> Tensor:
        """If so many rivals below each node score as high as it does."""
        totals = torch.nn.functional.pad(pool.grid.pad(ahead).gather(1, order).cumsum(1), (1, 0))
        ranks = 1 + totals[query, reaching] - rivals[query, answers].long()
        ranks.masked_fill_(scores.isnan(), rivals.shape[1])  # no rival reaches such a bar, yet it is last
        return ranks if k is None else ranks.masked_fill(bar_key <= kth[query], k).clamp_max(k)

    worst = ranks_if(rivals_below(pool.nodes.query, pool.nodes.node))
    return worst, worst != ranks_if(pool.entity >= 0)


def _descend(step: Step, queries: int, query: Tensor, answers: Tensor) -> tuple[Tensor, list[Nodes]]:
    """Open the paths to the answers: their scores, and the nodes reached but not opened."""
    trie, pool, passed = step.trie, Pool(step, step.roots(), queries, 1), []
    at, scores = query, torch.zeros(len(query), device=query.device)  # each answer's index in the pool
    for node in trie.paths[answers].T[1:]:  # [answers], -1 past the end of a path
        chosen = at.masked_fill(node < 0, -1).sort().values
        following = pool.opened(chosen.masked_fill(chosen.diff(prepend=chosen.new_full((1,), -1)) == 0, -1))
        if following is None:
            break
        # NaN reaches no bar, which drops the opened nodes without a copy of their many siblings.
        score = torch.nn.functional.pad(pool.nodes.score, (0, 1)).index_fill_(0, chosen, torch.nan)
        passed.append(pool.nodes._replace(score=score[:-1]))
        pool = following
        at = torch.searchsorted(pool.nodes.query * len(trie) + pool.nodes.node, query * len(trie) + node)
        scores = gather(pool.nodes.score, at.masked_fill(node < 0, -1), 0).where(node >= 0, scores)
    return scores, [*passed, pool.nodes]


def _search(
    step: Step,
    pool: Pool,
    wanted_below: Subtotals,
    k: int | None,
    keep: Callable[[Pool, Tensor], Tensor],
    budget: int | None,
) -> tuple[Pool, Tensor]:
    """Open the best nodes in rounds, until a query has only leaves left or has opened `budget` nodes.

    `keep` prunes the pool, given for each query a key that `k` wanted entities are sure to reach.
    Returns the pool and that key.
    """
    width, kth = _FIRST_WIDTH, torch.full((pool.queries,), LOWEST_KEY, device=pool.nodes.query.device)
    opened = torch.zeros_like(kth)
    while True:
        below = wanted_below(pool.nodes.query, pool.nodes.node)
        if k is not None:
            sure = _sure_keys(step, pool, below)
            kth = kth.maximum(gather(sure, pool.best(sure, k)[:, -1], LOWEST_KEY))
        kept = (below > 0) & keep(pool, kth)
        chosen = pool.best(pool.key.masked_fill(~kept | (pool.entity >= 0), LOWEST_KEY), width)
        if budget is not None:
            chosen.masked_fill_(opened[:, None] + torch.arange(width, device=kth.device) >= budget, -1)
            opened += (chosen >= 0).sum(1)
        if (following := pool.opened(chosen, waiting=kept)) is None:
            return Pool(step, pool.nodes.where(kept), pool.queries), kth
        pool, width = following, min(width * 3 // 2, _LAST_WIDTH)


def _sure_keys(step: Step, pool: Pool, wanted_below: Tensor) -> Tensor:
    """For each node, a key that some wanted entity below it is sure to reach."""
    size, is_leaf = pick(step.trie.size, pool.nodes.node), pool.entity >= 0
    # Of n entities that share a node's mass, one has at least an n-th.
    score = torch.where(is_leaf, pool.nodes.score, pool.nodes.score - size.log() - TIE)
    known = (wanted_below == size) & (is_leaf | step.conserves_mass)
    return sort_key(score, pool.place).masked_fill_(~known, LOWEST_KEY)
