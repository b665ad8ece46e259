"""The paper's searches: beams and sampling, within the trie or free."""

import torch
from torch import Tensor

from kgflat.ragged import LOWEST_KEY, gather, pick, sort_key
from kgflat.search.options import Search
from kgflat.search.pool import Pool
from kgflat.search.step import TIE, Nodes, Step
from kgflat.search.trie import Subtotals


def beam_top_k(step: Step, allowed: Tensor, k: int, search: Search) -> tuple[Tensor, Tensor]:
    """Like `exact_top_k`, among the entities that the beams find, ordered under the length penalty."""
    entities, scores, _ = _finished(step, allowed, search, k)
    return entities, scores


def beam_ranks(step: Step, rivals: Tensor, answers: Tensor, cap: int, search: Search) -> Tensor:
    """The rank of one answer for each query, or `cap + 1` if it is past the cap or was not found."""
    entities, _, merit = _finished(step, rivals.scatter(1, answers[:, None], True), search, cap + 1)
    bar = merit.masked_fill(entities != answers[:, None], -torch.inf).amax(1, keepdim=True) - TIE
    return (merit >= bar).sum(1).masked_fill(merit.isnan().any(1), cap + 1)


def _finished(step: Step, allowed: Tensor, search: Search, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `k` entities found, their log-probabilities, and those under the length penalty."""
    trie = step.trie
    leaves = _decode(step, allowed, search)
    # Samples repeat, and free decoding may spell an entity that is not allowed.
    cells, copy = torch.unique(leaves.query * len(trie) + leaves.node, return_inverse=True)
    rows = torch.arange(len(copy), device=copy.device)
    leaves = leaves.take(torch.zeros_like(cells).scatter_reduce_(0, copy, rows, "amax"))
    found = Pool(step, leaves.where(allowed[leaves.query, trie.entity[leaves.node]]), len(allowed))
    merit = found.nodes.score / trie.depth[found.nodes.node] ** search.length_penalty
    index = found.best(sort_key(merit, found.place), k)
    scores = gather(found.nodes.score, index, -torch.inf)
    return gather(found.entity, index, -1), scores, gather(merit, index, -torch.inf)


def _decode(step: Step, allowed: Tensor, search: Search) -> Nodes:
    """The leaves that the beams reach."""
    queries, sampling = len(allowed), search.method == "sample"
    allowed_below, generator = Subtotals(step.trie, allowed), torch.Generator(allowed.device).manual_seed(0)
    pool: Pool | None = Pool(step, step.roots(), queries, 1)
    going = torch.arange(queries, device=allowed.device)[:, None].expand(-1, search.beams if sampling else 1)
    ended = []
    while pool and (pool := pool.opened(going, freely=not search.constrained)):
        children = pool.nodes
        ends = (children.token == step.end_token) | (gather(step.trie.entity, children.node, -1) >= 0)
        score = children.score
        if sampling:
            # The best child after Gumbel noise is a draw from the children's distribution.
            score = score - torch.empty_like(score).exponential_(generator=generator).log()
        key = sort_key(score, children.token)
        if search.constrained:
            # A branch is closed when it holds no allowed entity, such as one of other known answers.
            key.masked_fill_(allowed_below(children.query, children.node) == 0, LOWEST_KEY)
        if sampling:
            assert pool.family is not None
            drawn = key.new_full((going.numel(),), LOWEST_KEY).scatter_reduce_(0, pool.family, key, "amax")
            key.masked_fill_(key < pick(drawn, pool.family), LOWEST_KEY)

        # As in `generate`, a beam that ends leaves its place to the next best.
        kept = pool.best(key, search.beams).flatten()
        going = pool.best(key.masked_fill(ends, LOWEST_KEY), search.beams)
        best = children.take(kept.clamp_min(0))
        ended.append(best._replace(node=best.node.masked_fill(~gather(ends, kept, False), -1)))
        # A query whose beams have all left the trie can find nothing more.
        going.masked_fill_((gather(children.node, going, -1) < 0).all(1, keepdim=True), -1)
    leaves = Nodes.merge(ended)
    return leaves.where(leaves.node >= 0)
