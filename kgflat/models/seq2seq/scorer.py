"""The distribution over entities for one batch of queries: the step function, and the same along paths."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from kgflat.models.forks import Forks, log_totals
from kgflat.models.seq2seq.backbone import Backbone
from kgflat.models.seq2seq.offsets import Offsets
from kgflat.models.seq2seq.prior import NO_MASS, Prior, log_newcomer_share, log_shares
from kgflat.models.seq2seq.tree_decoder import TreeDecoder
from kgflat.ragged import Grid, log_softmax_by, pick, spread, sum_by
from kgflat.search import Nodes, Round, Subtotals, Trie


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

    Edits act on the result: at each node they add offsets to the log-probabilities of its children, known
    answers included, which are then normalised again.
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
        offsets: Offsets | None = None,
        newcomers: int = 0,
    ) -> None:
        """Without a `decoder` the network is off. Scores need only bound the `wanted` entities."""
        self.trie, self.end_token, self.conserves_mass = trie, end_token, not over_vocabulary
        self._backbone, self._decoder, self._prior, self._queries = backbone, decoder, prior, queries
        self._offsets, self._newcomers = offsets, newcomers
        # An extra FFN needs the states even of a network that has no weight.
        self._heeds_network = prior is None or backbone.training or bool(prior.network_weight)
        self._log_new = torch.zeros(queries, device=trie.token.device)
        self._known = None if prior is None else prior.known
        if self._known is not None:
            self._known_below = (
                self._all_known_below if wanted is None else Subtotals(trie, self._known & wanted)
            )
            self._log_share, self._log_new = log_shares(self._known)

    def roots(self) -> Nodes:
        query = torch.arange(self._queries, device=self.trie.token.device)
        root = torch.zeros_like(query)
        start = root + self._backbone.start_token
        # A node carries its log-probability as a new answer, and what edits above it have added to that.
        carried = torch.stack([self._log_new, torch.zeros_like(self._log_new)], dim=1)
        return Nodes(query, root, start, torch.zeros_like(self._log_new), root - 1, carried)

    def expand(self, opened: Round) -> tuple[Nodes, Tensor]:
        nodes = opened.nodes
        entries, states = self._grow(opened)
        parent, child = self.trie.branches(nodes.node, opened.children)
        query, carried = pick(nodes.query, parent), pick(nodes.carried, parent)
        log_probs = self._choose(states, parent, query, child, parent, len(entries))
        as_new, shift = carried[:, 0].add_(log_probs), carried[:, 1]
        score = self._with_known(as_new, query, child)
        if self._offsets is not None:
            whole = self._whole(as_new, query, child)
            log_probs = whole - pick(self._whole(nodes.carried[:, 0], nodes.query, nodes.node), parent)
            shifts = self._shifts(
                log_probs, self._offsets(states, parent, query, child), parent, len(entries)
            )
            shift += shifts.where(pick(self._offsets.reach(nodes.query, nodes.node), parent), 0)
            # Where an edit can move mass below a node, only its whole probability is sure to bound it.
            score = whole.where(self._offsets.reach(query, child), score) + shift
        token = pick(self.trie.token, child)
        return Nodes(query, child, token, score, pick(entries, parent), carried), parent

    def expand_freely(self, opened: Round) -> tuple[Nodes, Tensor]:
        nodes = opened.nodes
        entries, states = self._grow(opened)
        assert states is not None
        logits = self._backbone.logits(states[:, : self._backbone.width])  # [nodes, vocabulary]
        log_probs = torch.nn.functional.pad(logits.log_softmax(1), (0, self._newcomers), value=-torch.inf)
        node = torch.full_like(log_probs, -1, dtype=torch.long)
        parent, child = self.trie.branches(nodes.node, opened.children)
        cells = parent, self.trie.token[child]
        node[cells], log_probs[cells] = child, self._with_newcomers(log_probs[cells], child)
        if self._offsets is not None:
            log_probs[cells] += self._offsets(states, parent, nodes.query[parent], child)
            log_probs = log_probs.log_softmax(1)
        parent, token = spread(torch.full_like(entries, log_probs.shape[1]), log_probs.numel())
        query, score = nodes.query[parent], (nodes.score[:, None] + log_probs).flatten()
        return Nodes(query, node.flatten(), token, score, entries[parent], nodes.carried[parent]), parent

    def decode_paths(self, query: Tensor, row: Tensor, answers: Tensor) -> DecodedPaths:
        """One decoder pass over the union of the answers' paths."""
        trie = self.trie
        paths = trie.paths[answers]
        example, depth = (paths[:, 1:] >= 0).nonzero().T  # one item for each token of each answer
        node, taken = paths[example, depth], paths[example, depth + 1]

        decoded, entry = torch.unique(query[example] * len(trie) + node, return_inverse=True)
        parent = torch.empty_like(decoded).index_put_((entry,), entry.roll(1).masked_fill(depth == 0, -1))
        token = trie.token[decoded % len(trie)].masked_fill(parent < 0, self._backbone.start_token)
        states = None if self._decoder is None else self._decoder.decode(decoded // len(trie), token, parent)

        forks, fork = torch.unique(row[example] * len(trie) + node, return_inverse=True)
        fork_state = torch.empty_like(forks).index_put_((fork,), entry)
        fork_row, fork_node, child = forks // len(trie), forks % len(trie), taken - trie.child_offsets[node]
        return DecodedPaths(states, fork_state, fork_row, fork_node, fork, child, example, row, paths.amax(1))

    def log_probs(self, paths: DecodedPaths) -> Tensor:
        """The log-probability of each answer."""
        owner, child, log_probs = self._at_forks(paths)
        chosen = torch.searchsorted(owner, paths.fork) + paths.child
        total = sum_by(pick(log_probs, chosen), paths.example, len(paths.row))
        if self._known is not None:
            total = self._with_known(total + self._log_new[paths.row], paths.row, paths.leaf)
        if self._offsets is None:
            return total
        log_probs = self._given_fork(paths, owner, child, log_probs)
        log_probs = log_probs + self._shifts_along(paths, owner, child, log_probs)
        edited = sum_by(pick(log_probs, chosen), paths.example, len(paths.row))
        return torch.where(self._offsets.edited[paths.row], edited, total)

    def entity_shifts(self, paths: DecodedPaths) -> Tensor:
        """What edits add to every log-probability, `[queries, entities]`. All offsets lie at these forks."""
        trie, (owner, child, log_probs) = self.trie, self._at_forks(paths)
        shifts = self._shifts_along(paths, owner, child, self._given_fork(paths, owner, child, log_probs))
        # A shift holds for a run of entities in the trie's order, so it starts and ends a running sum.
        width, shifts = len(trie.order) + 1, shifts.double()
        first = pick(paths.fork_row, owner) * width + pick(trie.start, child)
        steps = sum_by(shifts, first, self._queries * width)
        steps.index_add_(0, first + pick(trie.size, child), -shifts)
        return steps.view(-1, width).cumsum_(1).float().gather(1, trie.places().expand(self._queries, -1))

    def forks(self, paths: DecodedPaths, with_states: bool) -> Forks:
        """What these paths pass through, before any edit."""
        owner, child, log_probs = self._at_forks(paths)
        log_probs, count = self._given_fork(paths, owner, child, log_probs), len(paths.fork_row)
        states = log_probs.new_empty(count, 0)
        if with_states:
            assert paths.states is not None
            states = pick(paths.states, paths.fork_state)
        first, end = self.trie.child_offsets[paths.fork_node], self.trie.child_offsets[paths.fork_node + 1]
        return Forks(
            paths.fork_row, first, end - first, self._rest(log_probs, owner, count), states, log_probs
        )

    def reweighted(self, network_weight: Tensor) -> Scorer:
        """The same scorer, with another weight of the network beside the evidence."""
        assert self._prior is not None
        other = copy(self)
        other._prior = self._prior._replace(network_weight=network_weight)
        other._heeds_network = bool(network_weight)
        return other

    def _grow(self, opened: Round) -> tuple[Tensor, Tensor | None]:
        """The opened nodes' entries in the decoder, and their states."""
        entries = torch.arange(len(opened.nodes.node), device=opened.nodes.node.device)
        if self._decoder is None:
            return entries, None
        return entries + self._decoder.entries, self._decoder.grow(opened, self.trie.paths.shape[1])

    def _at_forks(self, paths: DecodedPaths) -> tuple[Tensor, Tensor, Tensor]:
        """For every child of the paths' forks: its fork, itself, and log p(child | fork) as a new answer."""
        fork, child = self.trie.branches(paths.fork_node)
        state, row = pick(paths.fork_state, fork), pick(paths.fork_row, fork)
        return fork, child, self._choose(paths.states, state, row, child, fork, len(paths.fork_node))

    def _choose(
        self, states: Tensor | None, state: Tensor, row: Tensor, child: Tensor, fork: Tensor, forks: int
    ) -> Tensor:
        """log p(child | fork) for all children of some forks, each with its fork's state and its row."""
        backbone, logits = self._backbone, torch.zeros(len(child), device=child.device)
        if states is not None and self._heeds_network:
            token = pick(self.trie.token, child).clamp_max_(len(backbone.embeddings) - 1)
            logits = backbone.token_logits(states[:, : backbone.width], state, token, not self.conserves_mass)
        if self._prior is not None:
            mass = self._prior.mass_below(row, child).float().clamp_min_(NO_MASS)
            logits = logits * self._prior.network_weight + mass.log_()
        if self.conserves_mass:
            logits = log_softmax_by(self._with_newcomers(logits, child, -torch.inf), fork, forks)
        return self._with_newcomers(logits, child)

    def _with_newcomers(self, logs: Tensor, child: Tensor, theirs: float | None = None) -> Tensor:
        """Added entities have a fixed share beside the softmax, so that no other score changes."""
        if not self._newcomers:
            return logs
        if theirs is None:
            theirs = log_newcomer_share(len(self.trie.order) - self._newcomers)
        return logs.masked_fill(pick(self.trie.token, child) >= len(self._backbone.embeddings), theirs)

    def _with_known(self, as_new: Tensor, row: Tensor, node: Tensor) -> Tensor:
        if self._known is None:
            return as_new
        # A known answer's share exceeds all new answers together, so it bounds the node that holds it.
        return torch.where(self._known_below(row, node) > 0, pick(self._log_share, row), as_new)

    def _whole(self, as_new: Tensor, row: Tensor, node: Tensor) -> Tensor:
        """The log-probability of all entities below each node, new and known."""
        if self._known is None:
            return as_new
        known = self._all_known_below(row, node)
        as_new = as_new.masked_fill(known == pick(self.trie.size, node), -torch.inf)
        return torch.logaddexp(as_new, known.log() + pick(self._log_share, row))

    @cached_property
    def _all_known_below(self) -> Subtotals:
        assert self._known is not None
        return Subtotals(self.trie, self._known)

    def _given_fork(self, paths: DecodedPaths, owner: Tensor, child: Tensor, log_probs: Tensor) -> Tensor:
        """From what `_at_forks` gave to log p(child | fork) with known answers."""
        if self._known is None:
            return log_probs
        steps = pick(log_probs, torch.searchsorted(owner, paths.fork) + paths.child)
        grid = Grid.of_lists(paths.example, len(paths.row))
        before = grid.unpad(torch.nn.functional.pad(grid.pad(steps), (1, -1)).cumsum(1))
        as_new = self._log_new[paths.fork_row].index_put(
            (paths.fork,), self._log_new[paths.row[paths.example]] + before
        )
        above = self._whole(as_new, paths.fork_row, paths.fork_node)
        below = self._whole(pick(as_new, owner) + log_probs, pick(paths.fork_row, owner), child)
        return below - pick(above, owner)

    def _rest(self, log_probs: Tensor, fork: Tensor, forks: int) -> Tensor:
        if self.conserves_mass:
            return log_probs.new_full((forks,), -torch.inf)
        return (1 - sum_by(log_probs.double().exp(), fork, forks)).clamp_min(0).log().float()

    def _shifts_along(self, paths: DecodedPaths, owner: Tensor, child: Tensor, log_probs: Tensor) -> Tensor:
        assert self._offsets is not None
        state, row = pick(paths.fork_state, owner), pick(paths.fork_row, owner)
        return self._shifts(
            log_probs, self._offsets(paths.states, state, row, child), owner, len(paths.fork_row)
        )

    def _shifts(self, log_probs: Tensor, offsets: Tensor, fork: Tensor, forks: int) -> Tensor:
        """By how much these offsets change the branches' log-probabilities, once normalised again."""
        totals = log_totals(log_probs, offsets, fork, self._rest(log_probs.detach(), fork, forks))
        return offsets - pick(totals, fork)
