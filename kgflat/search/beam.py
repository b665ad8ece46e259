"""The paper's searches: beams and sampling, within the trie or free."""

import torch
from torch import Tensor

from kgflat.ragged import pick, sum_by
from kgflat.search.options import Search
from kgflat.search.step import LOWEST_KEY, TIE, Nodes, Step, best, gather, sort_key
from kgflat.search.trie import Subtotals


def beam_top_k(step: Step, allowed: Tensor, k: int, search: Search) -> tuple[Tensor, Tensor]:
    """Like `exact_top_k`, among the entities that the beams find, ordered under the length penalty."""
    entities, scores, _ = _finished(step, allowed, search, k)
    return entities, scores


def beam_ranks(step: Step, rivals: Tensor, answers: Tensor, cap: int, search: Search) -> Tensor:
    """The rank of one answer for each query, or `cap + 1` if it is past the cap or was not found."""
    entities, _, merit = _finished(step, rivals.scatter(1, answers[:, None], True), search, cap + 1)
    bar = merit.masked_fill(entities != answers[:, None], -torch.inf).amax(1, keepdim=True) - TIE
    return (merit >= bar).sum(1)


def _finished(step: Step, allowed: Tensor, search: Search, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `k` entities found, their log-probabilities, and those under the length penalty."""
    trie = step.trie
    leaves = _decode(step, allowed, search)
    # Samples repeat, and free decoding may spell an entity that is not allowed.
    cells, copy = torch.unique(leaves.query * len(trie) + leaves.node, return_inverse=True)
    rows = torch.arange(len(copy), device=copy.device)
    leaves = leaves.take(torch.zeros_like(cells).scatter_reduce_(0, copy, rows, "amax"))
    leaves = leaves.take(allowed[leaves.query, trie.entity[leaves.node]])
    merit = leaves.score / trie.depth[leaves.node] ** search.length_penalty
    index = best(sort_key(merit, trie.start[leaves.node]), leaves.query, len(allowed), k)
    entities = gather(trie.entity[leaves.node], index, -1)
    return entities, gather(leaves.score, index, -torch.inf), gather(merit, index, -torch.inf)


def _decode(step: Step, allowed: Tensor, search: Search) -> Nodes:
    trie, queries = step.trie, len(allowed)
    allowed_below = Subtotals(trie, allowed)
    beams, leaves = step.roots(), []
    if search.method == "sample":
        beams = beams.take(beams.query.repeat_interleave(search.beams))
    generator = torch.Generator(allowed.device).manual_seed(0)
    while len(beams.node):
        children, parent = step.expand(beams) if search.constrained else step.expand_freely(beams)
        ends = children.token == step.end_token
        ends |= gather(trie.entity, children.node, -1) >= 0
        score = children.score
        if search.method == "sample":
            # The best child after Gumbel noise is a draw from the children's distribution.
            score = score - torch.empty_like(score).exponential_(generator=generator).log()
        key = sort_key(score, children.token)
        if search.constrained:
            # A branch is closed when it holds no allowed entity, such as one of other known answers.
            key = key.masked_fill(allowed_below(children.query, children.node) == 0, LOWEST_KEY)

        if search.method == "sample":
            kept = going = best(key, parent, len(beams.node), 1)
        else:
            # As in `generate`, a beam that ends leaves its place to the next best.
            kept = best(key, children.query, queries, search.beams)
            going = best(key.masked_fill(ends, LOWEST_KEY), children.query, queries, search.beams)
        kept, going = kept[kept >= 0], going[going >= 0]
        leaves.append(children.take(kept[ends[kept] & (children.node[kept] >= 0)]))
        beams = children.take(going[~ends[going]])
        # A query whose beams have all left the trie can find nothing more.
        beams = beams.take(pick(sum_by((beams.node >= 0).long(), beams.query, queries), beams.query) > 0)
    return Nodes.merge(leaves)
