"""Runs T5's decoder over trees of tokens, so that a shared prefix is decoded once."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.models.attention import MASKED
from kgflat.models.patch import Patch
from kgflat.models.seq2seq.backbone import Backbone, Memory
from kgflat.pairs import listed_products
from kgflat.ragged import Grid, indices, pick
from kgflat.search import Round


class TreeDecoder:
    """Decodes nodes for one batch of queries: whole trees at once, or round by round for a search.

    A node's keys and values are stored once and a query's cross-attention ones once, never once per beam.
    """

    def __init__(self, backbone: Backbone, memory: Memory) -> None:
        self._backbone, self._memory = backbone, memory
        self._cross = [
            [memory.grid.pad(part) for part in block.layer[1].keys_and_values(memory.states)]
            for block in backbone.decoder
        ]
        self.entries = 0  # the nodes that `grow` has decoded, numbered in order of arrival
        self._rounds = 0
        self._stored: dict[tuple[str, int], Tensor] = {}  # [at least entries, ...], by kind and layer

    def decode(self, query: Tensor, token: Tensor, parent: Tensor) -> Tensor:
        """The states `[nodes, width]` of whole trees, sorted by query. A root's `parent` is -1."""
        paths, by_path = _paths(parent)
        place, nodes = torch.arange(paths.shape[1], device=paths.device), paths.clamp_min(0).flatten()
        behind = place - place[: by_path.columns, None]  # [asking, length]
        bias = self._bias(behind, hidden=(behind < 0) | (paths < 0)[:, None, None])

        def to_self(layer: int, asking: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            keys, values = (pick(part, nodes).unflatten(0, paths.shape) for part in (keys, values))
            return self._backbone.attend(by_path, keys, values, bias, asking)

        return self._run(token, to_self, slice(None), Grid.of_lists(query, self._memory.grid.rows))

    @torch.no_grad()
    def grow(self, opened: Round, height: int) -> Tensor:
        """The states of a round's nodes, whose parents are entries. No path is longer than `height`."""
        nodes, heads = opened.nodes, self._backbone.heads
        self._rounds += 1
        paths = self._extended_paths(nodes.parent, height)[:, : self._rounds]  # [nodes, length]
        device, length = paths.device, paths.shape[1]
        bias = self._bias(torch.arange(length, device=device)[None], (paths < 0)[:, None, None])
        # Each head reads its ancestors' keys and values where they lie, `[nodes * heads, length]`.
        head = torch.arange(heads, device=device)[:, None]
        read = (paths.clamp_min(0)[:, None] * heads + head).flatten(0, 1)
        offsets = torch.arange(len(read) + 1, device=device) * length

        def to_self(layer: int, asking: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            head_width = asking.shape[1] // heads
            keys = self._store(("keys", layer), keys.float()).view(-1, head_width)
            values = self._store(("values", layer), values.float()).view(-1, head_width)
            by_head = asking.float().view(-1, head_width)
            scores = listed_products(by_head, keys, offsets, read.flatten()).view_as(read)
            weights = (scores + bias.reshape_as(read)).softmax(1)
            return F.embedding_bag(read, values, per_sample_weights=weights, mode="sum").view(len(asking), -1)

        states = self._run(nodes.token, to_self, *self._active_queries(opened))
        self.entries += len(states)
        return states

    def _run(
        self,
        token: Tensor,
        to_self: Callable[[int, Tensor, Tensor, Tensor], Tensor],
        active: Tensor | slice,
        by_query: Grid,
    ) -> Tensor:
        backbone, mask = self._backbone, self._memory.mask[active]

        def to_memory(layer: int, asking: Tensor) -> Tensor:
            keys, values = self._cross[layer]
            return backbone.attend(by_query, keys[active], values[active], mask, asking)

        states = backbone.decoder.run(backbone.dropout(backbone.embed(token)), to_self, to_memory)
        return backbone.dropout(backbone.decoder_norm(states))

    def _bias(self, behind: Tensor, hidden: Tensor) -> Tensor:
        """`[paths, heads, asking, length]`."""
        return self._backbone.decoder.position_bias(behind) + hidden * MASKED

    def _active_queries(self, opened: Round) -> tuple[Tensor | slice, Grid]:
        """The queries whose memory is read, and the nodes' places among them.

        The last rounds of a search open many nodes for few queries. Copying out those queries' keys and
        values then costs less than attending from the padding of all the others.
        """
        query, queries = opened.nodes.query, self._memory.grid.rows
        if 2 * opened.queries > queries:
            return slice(None), Grid.of_lists(query, queries, opened.widest)
        active = indices(query.new_zeros(queries).index_fill_(0, query, 1), opened.queries)
        return active, Grid.of_lists(torch.searchsorted(active, query), opened.queries, opened.widest)

    def _extended_paths(self, parent: Tensor, height: int) -> Tensor:
        """For new nodes, `[nodes, height]`: the entries from each back to its root, then -1."""
        paths = parent.new_full((len(parent), height), -1)
        paths[:, 0] = torch.arange(self.entries, self.entries + len(parent), device=parent.device)
        if self.entries:
            paths[:, 1:] = pick(self._stored["paths", 0], parent)[:, :-1]
        self._store(("paths", 0), paths)
        return paths

    def _store(self, name: tuple[str, int], new: Tensor) -> Tensor:
        """Append the new nodes' rows, and return those of all entries."""
        stored, entries = self._stored.get(name, new[:0]), self.entries + len(new)
        if len(stored) < entries:
            # Doubling keeps the copying linear in the number of nodes.
            self._stored[name] = new.new_empty(2 * entries, new.shape[1])
            self._stored[name][: self.entries] = stored[: self.entries]
        self._stored[name][self.entries : entries] = new
        return self._stored[name][:entries]


class TwinDecoder(TreeDecoder):
    """Decodes every node with and without a patch. A state is followed by how far the patch moves it."""

    def __init__(self, backbone: Backbone, memory: Memory, patched: TreeDecoder, patch: Patch) -> None:
        super().__init__(backbone, memory)
        self._patched, self._patch = patched, patch

    def decode(self, query: Tensor, token: Tensor, parent: Tensor) -> Tensor:
        states = super().decode(query, token, parent)
        return self._moved(states, lambda: self._patched.decode(query, token, parent))

    def grow(self, opened: Round, height: int) -> Tensor:
        return self._moved(super().grow(opened, height), lambda: self._patched.grow(opened, height))

    def _moved(self, states: Tensor, patched_states: Callable[[], Tensor]) -> Tensor:
        with self._patch.on(self._backbone):
            return torch.cat([states, patched_states() - states], dim=1)


def _paths(parent: Tensor) -> tuple[Tensor, Grid]:
    """Paths `[tips, length]` from each tip back to its root, then -1; and each node's place on one."""
    is_tip = torch.ones(len(parent) + 1, dtype=torch.bool, device=parent.device)
    is_tip[parent] = False
    columns = [is_tip[:-1].nonzero()[:, 0]]
    while bool((above := parent[columns[-1]].masked_fill(columns[-1] < 0, -1)).max() >= 0):
        columns.append(above)
    paths = torch.stack(columns, dim=1)
    # A node that lies on several paths has the same ancestors on each, and attends along the first.
    cells = (paths.flatten() >= 0).nonzero()[:, 0]
    cell = torch.full_like(parent, paths.numel()).scatter_reduce_(0, paths.flatten()[cells], cells, "amin")
    return paths, Grid(cell // len(columns), cell % len(columns), len(paths))
