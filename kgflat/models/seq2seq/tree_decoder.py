"""Runs T5's decoder over trees of tokens, so that a shared prefix is decoded once."""

import torch
from torch import Tensor

from kgflat.models.attention import MASKED
from kgflat.models.patch import Patch
from kgflat.models.seq2seq.backbone import Backbone, Memory, attend
from kgflat.ragged import Grid, pick


class TreeDecoder:
    """The decoded nodes of one batch of queries. Each has a *slot*, numbered in order of arrival.

    A node's keys and values are stored once and a query's cross-attention ones once, never once per beam.
    """

    def __init__(self, backbone: Backbone, memory: Memory) -> None:
        self._backbone, self._memory = backbone, memory
        self._cross = [
            (memory.grid.pad(attention.k(memory.states)), memory.grid.pad(attention.v(memory.states)))
            for attention in (block.layer[1].EncDecAttention for block in backbone.decoder)
        ]
        self._parents = torch.empty(0, dtype=torch.long, device=memory.states.device)  # [slots]
        self._cache: dict[tuple[int, str], Tensor] = {}  # [at least slots, inner]

    def __len__(self) -> int:
        return len(self._parents)

    def grow(self, query: Tensor, token: Tensor, parent: Tensor) -> Tensor:
        """Decode new nodes, sorted by query, into states `[nodes, width]`.

        `parent` is a slot, or -1 for a root. It may be that of another new node, so training decodes whole
        trees in one call, and a search one layer of nodes in each.
        """
        backbone, first = self._backbone, len(self)
        self._parents = torch.cat([self._parents, parent])
        paths, by_path = self._paths(first)
        bias = self._bias(paths, by_path.columns)
        active, by_query = self._active_queries(query)
        slots = paths.clamp_min(0).flatten()

        states = backbone.dropout(backbone.embed(token))
        for index, block in enumerate(backbone.decoder):
            layer, attention = block.layer[0], block.layer[0].SelfAttention
            normed = layer.layer_norm(states)
            keys, values = (
                pick(self._store((index, name), new, first), slots).unflatten(0, paths.shape)
                for name, new in (("keys", attention.k(normed)), ("values", attention.v(normed)))
            )
            states = states + layer.dropout(attend(attention, normed, by_path, keys, values, bias))

            layer = block.layer[1]
            keys, values, mask = (part[active] for part in (*self._cross[index], self._memory.mask))
            normed = layer.layer_norm(states)
            read = attend(layer.EncDecAttention, normed, by_query, keys, values, mask)
            states = block.layer[2](states + layer.dropout(read))
        return backbone.dropout(backbone.decoder_norm(states))

    def _active_queries(self, query: Tensor) -> tuple[Tensor | slice, Grid]:
        """The queries whose memory is read, and the nodes' places among them.

        The last rounds of a search open many nodes for few queries. Copying out those queries' keys and
        values then costs less than attending from the padding of all the others.
        """
        queries = self._memory.grid.rows
        active, row = torch.unique_consecutive(query, return_inverse=True)
        if 2 * len(active) > queries:
            return slice(None), Grid.of_lists(query, queries)
        return active, Grid.of_lists(row, len(active))

    def _paths(self, first: int) -> tuple[Tensor, Grid]:
        """Paths `[tips, length]` from each new tip back to its root, then -1; and each new node's place."""
        parents = self._parents
        is_tip = torch.ones(len(parents) + 1, dtype=torch.bool, device=parents.device)
        is_tip[parents] = False
        columns = [first + is_tip[first:-1].nonzero()[:, 0]]
        while bool((above := parents[columns[-1]].masked_fill(columns[-1] < 0, -1)).max() >= 0):
            columns.append(above)
        paths = torch.stack(columns, dim=1)
        # A node that lies on several paths has the same ancestors on each, and attends along the first.
        cells = (paths.flatten() >= first).nonzero()[:, 0]
        cell = torch.full_like(parents[first:], paths.numel())
        cell.scatter_reduce_(0, paths.flatten()[cells] - first, cells, "amin")
        return paths, Grid(cell // len(columns), cell % len(columns), len(paths))

    def _bias(self, paths: Tensor, asking: int) -> Tensor:
        """`[tips, heads, asking, length]`. T5's bias depends only on distance, so backward paths flip it."""
        length = paths.shape[1]
        bias: Tensor = self._backbone.decoder[0].layer[0].SelfAttention.compute_bias(length, length)
        is_later = torch.ones(asking, length, dtype=torch.bool, device=paths.device).tril(-1)
        return bias.flip(2, 3)[:, :, :asking] + (is_later | (paths < 0)[:, None, None]) * MASKED

    def _store(self, name: tuple[int, str], new: Tensor, first: int) -> Tensor:
        cache = self._cache.get(name)
        if cache is None:
            cache = new
        else:
            if len(cache) < len(self):
                # Doubling keeps the copying linear in the number of nodes.
                grown = cache.new_empty(2 * len(self), cache.shape[1])
                grown[:first] = cache[:first]
                cache = grown
            cache[first : len(self)] = new
        self._cache[name] = cache
        return cache


class TwinDecoder(TreeDecoder):
    """Decodes every node with and without a patch. A state is followed by how far the patch moves it."""

    def __init__(self, backbone: Backbone, memory: Memory, patched: TreeDecoder, patch: Patch) -> None:
        super().__init__(backbone, memory)
        self._patched, self._patch = patched, patch

    def grow(self, query: Tensor, token: Tensor, parent: Tensor) -> Tensor:
        states = super().grow(query, token, parent)
        with self._patch.on(self._backbone):
            return torch.cat([states, self._patched.grow(query, token, parent) - states], dim=1)
