"""The distribution over entities for one batch of queries: the step function, and the same along paths."""

from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from kgflat.models.seq2seq.backbone import Backbone
from kgflat.models.seq2seq.tree_decoder import TreeDecoder
from kgflat.ragged import log_softmax_by, pick, spread, sum_by
from kgflat.search import Nodes, Subtotals, Trie

# All of a query's new answers together weigh this much of one known answer, so known answers come first.
NEW_ANSWERS_WEIGHT = 0.25
_NO_MASS = 1e-30


class Prior(NamedTuple):
    """What the evidence brings to a batch. A row is a query or, in training, one of its examples."""

    mass: Tensor  # [rows, entities], none of it on known answers
    network_weight: Tensor  # []
    known: Tensor  # [rows, entities]: the answers for which a share is reserved


class DecodedPaths(NamedTuple):
    """The network's states along the paths to some answers. A *choice* is one token of one answer."""

    states: Tensor | None  # [decoded nodes, width]
    fork_state: Tensor  # [forks], like the next two: the distinct (row, node) pairs where a choice is made
    fork_row: Tensor
    fork_node: Tensor
    fork: Tensor  # [choices], like the next two
    child: Tensor  # its place among the fork's children
    example: Tensor
    row: Tensor  # [examples], like the next
    leaf: Tensor


class Scorer:
    """A child's logit is the network's, times its weight, plus the log of the evidence mass below the child.

    That gives the distribution over new answers. Known answers then get equal shares beside it. They stay out
    of the softmax, as they do in training, so that they cannot disturb the order of the others.
    """

    def __init__(
        self,
        trie: Trie,
        backbone: Backbone,
        decoder: TreeDecoder | None,
        prior: Prior | None,
        *,
        queries: int,
        end_token: int,
        over_vocabulary: bool,
        wanted: Tensor | None = None,
    ) -> None:
        """Without a `decoder` the network is off. Scores need only bound the `wanted` entities."""
        self.trie, self.end_token, self.conserves_mass = trie, end_token, not over_vocabulary
        self._backbone, self._decoder, self._prior, self._queries = backbone, decoder, prior, queries
        self._log_new = torch.zeros(queries, device=trie.token.device)
        if prior is not None:
            self._mass_below = Subtotals(trie, prior.mass)
            self._known_below = Subtotals(trie, prior.known if wanted is None else prior.known & wanted)
            known = prior.known.sum(1)
            new = NEW_ANSWERS_WEIGHT * (known < prior.known.shape[1])
            self._log_share, self._log_new = -(known + new).log(), (new / (known + new)).log()

    def roots(self) -> Nodes:
        query = torch.arange(self._queries, device=self.trie.token.device)
        root = torch.zeros_like(query)
        start = root + self._backbone.start_token
        return Nodes(query, root, start, torch.zeros_like(self._log_new), root - 1, self._log_new)

    def expand(self, nodes: Nodes) -> tuple[Nodes, Tensor]:
        slots, states = self._decode(nodes.query, nodes.token, nodes.parent)
        parent, child, log_probs = self._choose(states, slots - slots[0], nodes.query, nodes.node)
        query, as_new = pick(nodes.query, parent), pick(nodes.carried, parent) + log_probs
        score = self._with_known(as_new, query, child)
        return Nodes(query, child, pick(self.trie.token, child), score, pick(slots, parent), as_new), parent

    def expand_freely(self, nodes: Nodes) -> tuple[Nodes, Tensor]:
        slots, states = self._decode(nodes.query, nodes.token, nodes.parent)
        assert states is not None
        score = nodes.score[:, None] + self._backbone.logits(states).log_softmax(1)  # [nodes, vocabulary]
        node = torch.full_like(score, -1, dtype=torch.long)
        on_trie = (nodes.node >= 0).nonzero()[:, 0]
        parent, child = self.trie.branches(nodes.node[on_trie])
        node[on_trie[parent], self.trie.token[child]] = child
        parent, token = spread(torch.full_like(slots, score.shape[1]))
        score = score.flatten()
        return Nodes(nodes.query[parent], node.flatten(), token, score, slots[parent], score), parent

    def decode_paths(self, query: Tensor, row: Tensor, answers: Tensor) -> DecodedPaths:
        """One decoder pass over the union of the answers' paths."""
        trie = self.trie
        paths = trie.paths[answers]
        example, depth = (paths[:, 1:] >= 0).nonzero().T  # one item for each token of each answer
        node, taken = paths[example, depth], paths[example, depth + 1]

        decoded, slot = torch.unique(query[example] * len(trie) + node, return_inverse=True)
        parent = torch.empty_like(decoded).index_put_((slot,), slot.roll(1).masked_fill(depth == 0, -1))
        token = trie.token[decoded % len(trie)].masked_fill(parent < 0, self._backbone.start_token)
        _, states = self._decode(decoded // len(trie), token, parent)

        forks, fork = torch.unique(row[example] * len(trie) + node, return_inverse=True)
        fork_slot = torch.empty_like(forks).index_put_((fork,), slot)
        fork_row, fork_node, child = forks // len(trie), forks % len(trie), taken - trie.child_offsets[node]
        return DecodedPaths(states, fork_slot, fork_row, fork_node, fork, child, example, row, paths.amax(1))

    def log_probs(self, paths: DecodedPaths) -> Tensor:
        """The log-probability of each answer."""
        owner, _, log_probs = self._choose(paths.states, paths.fork_state, paths.fork_row, paths.fork_node)
        chosen = torch.searchsorted(owner, paths.fork) + paths.child
        total = sum_by(pick(log_probs, chosen), paths.example, len(paths.row))
        if self._prior is None:
            return total
        return self._with_known(total + self._log_new[paths.row], paths.row, paths.leaf)

    def reweighted(self, network_weight: Tensor) -> "Scorer":
        """The same scorer, with another weight of the network beside the evidence."""
        assert self._prior is not None
        other = copy(self)
        other._prior = self._prior._replace(network_weight=network_weight)
        return other

    def _decode(self, query: Tensor, token: Tensor, parent: Tensor) -> tuple[Tensor, Tensor | None]:
        """The new nodes' slots and states."""
        slots = torch.arange(len(query), device=query.device)
        if self._decoder is None:
            return slots, None
        return slots + len(self._decoder), self._decoder.grow(query, token, parent)

    def _choose(
        self, states: Tensor | None, state: Tensor, row: Tensor, node: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For every child of these nodes: its parent's index, itself, and log p(child | parent)."""
        parent, child = self.trie.branches(node)
        logits = torch.zeros(len(child), device=child.device)
        if states is not None:
            logits = self._network_logits(states, pick(state, parent), pick(self.trie.token, child))
        if not self.conserves_mass:
            return parent, child, logits
        if self._prior is not None:
            row = pick(row, parent)
            mass = self._mass_below(row, child).clamp_min(_NO_MASS)
            logits = logits * self._prior.network_weight + mass.float().log()
        return parent, child, log_softmax_by(logits, parent, len(node))

    def _network_logits(self, states: Tensor, state: Tensor, token: Tensor) -> Tensor:
        """For pairs of a state's index and a token. Over the vocabulary, they come normalised."""
        if self.conserves_mass:
            # Only the tokens that label one of these edges need a logit.
            needed = torch.zeros(len(self._backbone.embeddings), dtype=torch.bool, device=token.device)
            needed.index_fill_(0, token, True)
            table, token = (
                self._backbone.logits(states, needed.nonzero()[:, 0]),
                pick(needed.cumsum(0), token) - 1,
            )
        else:
            table = self._backbone.logits(states).log_softmax(1)
        return pick(table.flatten(), state * table.shape[1] + token)

    def _with_known(self, as_new: Tensor, row: Tensor, node: Tensor) -> Tensor:
        if self._prior is None:
            return as_new
        # A known answer's share exceeds all new answers together, so it bounds the node that holds it.
        return torch.where(self._known_below(row, node) > 0, pick(self._log_share, row), as_new)
