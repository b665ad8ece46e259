"""The trie of entity codes: marisa-trie stores it, and flat arrays derived from that serve decoding."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

import marisa_trie
import numpy as np
import torch
from torch import Tensor, nn

from kgflat.ragged import pick, runs

# A key has one character per token. This offset clears NUL and the surrogates, which a key cannot hold.
_FIRST_CHARACTER = 0x10000
_ENTITY_FORMAT = "<I"
_BUFFERS = ("token", "depth", "child_offsets", "start", "size", "entity", "order", "paths")


class Trie(nn.Module):
    """Nodes are numbered level by level from the root, 0, so a node's children are consecutive.

    Entities are put in the order of their codes, so those below a node are consecutive too.
    """

    token: Tensor  # [nodes]: on the edge into the node; -1 at the root
    depth: Tensor  # [nodes]
    child_offsets: Tensor  # [nodes + 1]
    start: Tensor  # [nodes]: the entities below are order[start : start + size]
    size: Tensor  # [nodes]
    entity: Tensor  # [nodes]: -1 unless the node is a leaf
    order: Tensor  # [entities]
    paths: Tensor  # [entities, height + 1]: the nodes from the root to each entity, then -1

    def __init__(self, arrays: Mapping[str, Tensor]) -> None:
        """From what `arrays()` gave. Further items are ignored."""
        super().__init__()
        self.codes = marisa_trie.RecordTrie(_ENTITY_FORMAT).frombytes(arrays["codes"].numpy().tobytes())
        for name in _BUFFERS:
            self.register_buffer(name, arrays[name], persistent=False)

    def arrays(self) -> dict[str, Tensor]:
        return {"codes": _stored(self.codes), **dict(self.named_buffers())}

    @classmethod
    def of(cls, codes: Iterable[Sequence[int]], cut: bool = False) -> Trie:
        """Build from each entity's code, of which none may equal another or be a prefix of one.

        With `cut`, codes lose every token after the first that has no sibling. Such a token is certain
        when the softmax runs over siblings, so decoding it would be wasted work.
        """
        tokens, order = _sorted(
            ["".join([chr(_FIRST_CHARACTER + token) for token in code]) for code in codes]
        )
        if cut:
            tokens = _without_forced_tokens(tokens)
        keys = (tokens + _FIRST_CHARACTER).view(f"U{tokens.shape[1]}")[:, 0].tolist()
        stored = marisa_trie.RecordTrie(_ENTITY_FORMAT, zip(keys, zip(order.tolist()), strict=True))
        return cls({"codes": _stored(stored), **_flatten(tokens, order)})

    @classmethod
    def from_bytes(cls, stored: bytes) -> Trie:
        """The inverse of `trie.codes.tobytes()`."""
        codes = marisa_trie.RecordTrie(_ENTITY_FORMAT).frombytes(stored)
        keys = [""] * len(codes)
        for key, (entity,) in codes.iteritems():
            keys[entity] = key
        return cls({"codes": _stored(codes), **_flatten(*_sorted(keys))})

    def extended(self, tokens: Tensor) -> Trie:
        """With a further entity for each of these tokens, as a child of the root. No other code changes.

        The tokens ascend from above all others. `codes` does not hold them.
        """
        other, count, at = copy(self), len(tokens), int(self.child_offsets[1])
        new = torch.arange(count, device=tokens.device)
        entities, ones = len(self.order) + new, torch.ones_like(new)
        paths = nn.functional.pad(torch.stack([0 * new, at + new], 1), (0, self.paths.shape[1] - 2), value=-1)
        offsets = self.child_offsets + count * (self.child_offsets >= at)
        inserted = {"token": tokens, "depth": ones, "start": entities, "size": ones, "entity": entities}
        other._buffers = {
            **{name: _insert(self.get_buffer(name), at, values) for name, values in inserted.items()},
            "child_offsets": _insert(offsets, at, offsets[at] * ones),
            "order": torch.cat([self.order, entities]),
            "paths": torch.cat([self.paths + count * (self.paths >= at), paths]),
        }
        other.size[0] += count
        return other

    def places(self) -> Tensor:
        """The inverse of `order`."""
        count = torch.arange(len(self.order), device=self.order.device)
        return torch.empty_like(count).index_copy_(0, self.order, count)

    def __len__(self) -> int:
        return len(self.token)

    def fanout(self, nodes: Tensor) -> Tensor:
        """How many children each node has; none for -1."""
        return pick(self.child_offsets, nodes + 1) - pick(self.child_offsets, nodes.clamp_min(0))

    def branches(self, nodes: Tensor, children: int | None = None) -> tuple[Tensor, Tensor]:
        """For every child of these nodes, its parent's index in `nodes`, and the child."""
        return runs(pick(self.child_offsets, nodes.clamp_min(0)), self.fanout(nodes), children)


class Subtotals:
    """Sums a value per entity, `[rows, entities]`, over the entities below any node."""

    def __init__(self, trie: Trie, values: Tensor) -> None:
        self._trie = trie
        # A small mass is the difference of two large running totals, which takes double precision.
        dtype = torch.float64 if values.is_floating_point() else torch.int32
        self._totals = values.new_zeros(len(values), values.shape[1] + 1, dtype=dtype)
        self._totals[:, 1:] = values.gather(1, trie.order.expand_as(values))
        self._totals.cumsum_(1)

    def __call__(self, row: Tensor, node: Tensor) -> Tensor:
        start = row * self._totals.shape[1] + pick(self._trie.start, node)
        totals = self._totals.flatten()
        return pick(totals, start + pick(self._trie.size, node)) - pick(totals, start)


class ListedSubtotals:
    """`Subtotals` where each row lists values for a few entities, and has one more that all entities add."""

    def __init__(self, trie: Trie, entities: Tensor, values: Tensor, even: Tensor) -> None:
        """`entities` and `values` are `[rows, listed]`, and `even` is `[rows]`."""
        self._trie, self._even = trie, even
        places, order = trie.start[trie.paths[entities].amax(2)].sort()
        rows = torch.arange(len(entities), device=entities.device)
        self._keys = (rows[:, None] * len(trie.order) + places).flatten()
        self._totals = nn.functional.pad(values.gather(1, order).flatten().double().cumsum(0), (1, 0))

    def __call__(self, row: Tensor, node: Tensor) -> Tensor:
        start, size = row * len(self._trie.order) + pick(self._trie.start, node), pick(self._trie.size, node)
        before, after = (
            pick(self._totals, torch.searchsorted(self._keys, at)) for at in (start, start + size)
        )
        return after - before + size * pick(self._even, row)


def _insert(array: Tensor, at: int, values: Tensor) -> Tensor:
    return torch.cat([array[:at], values, array[at:]])


def _stored(codes: marisa_trie.RecordTrie) -> Tensor:
    return torch.frombuffer(bytearray(codes.tobytes()), dtype=torch.uint8)


def _sorted(keys: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens of the sorted keys, `[keys, longest]` and negative past a key's end, and their order."""
    characters = np.array(keys)
    order = characters.argsort(kind="stable")
    tokens = characters[order].view(np.int32).reshape(len(keys), -1)
    tokens -= _FIRST_CHARACTER
    return tokens, order


def _shared_with_previous(tokens: np.ndarray) -> np.ndarray:
    """For sorted codes, the length of the prefix that each shares with the one before."""
    return np.append(0, (tokens[1:] != tokens[:-1]).argmax(axis=1))


def _without_forced_tokens(tokens: np.ndarray) -> np.ndarray:
    """For sorted codes, which stay sorted."""
    shared = _shared_with_previous(tokens)
    depths = np.unique(shared).tolist()
    cut = np.full((len(tokens), len(depths)), -_FIRST_CHARACTER, dtype=tokens.dtype)
    lengths = np.zeros(len(tokens), dtype=np.int64)
    for depth in depths:
        node = (shared < depth).cumsum()  # codes with the same first `depth` tokens get the same number
        forks = np.zeros(node[-1] + 1, dtype=bool)
        forks[node[shared == depth]] = True
        rows = np.flatnonzero(forks[node])
        cut[rows, lengths[rows]] = tokens[rows, depth]
        lengths[rows] += 1
    return np.ascontiguousarray(cut[:, : lengths.max()])


def _flatten(tokens: np.ndarray, order: np.ndarray) -> dict[str, Tensor]:
    """The arrays of `Trie`, from sorted codes `[entities, height]` and their entities."""
    entities, height = tokens.shape
    present = tokens >= 0
    opens_node = (np.arange(height) >= _shared_with_previous(tokens)[:, None]) & present
    level, start = np.nonzero(opens_node.T)  # level by level, as nodes are numbered
    node_at = np.where(present, opens_node.T.cumsum().reshape(height, entities).T, -1)
    sorted_paths = np.concatenate([np.zeros((entities, 1), dtype=np.int64), node_at], axis=1)
    nodes = len(start) + 1
    entity = np.full(nodes, -1)
    entity[sorted_paths.max(axis=1)] = order
    arrays = {
        "token": np.concatenate([[-1], tokens[start, level]]),
        "depth": np.append(0, level + 1),
        "child_offsets": 1 + sorted_paths[start, level].searchsorted(np.arange(nodes + 1)),
        "start": np.append(0, start),
        "size": np.bincount(sorted_paths[sorted_paths >= 0], minlength=nodes),
        "entity": entity,
        "order": order.copy(),
        "paths": sorted_paths[order.argsort()],
    }
    return {name: torch.from_numpy(array).long() for name, array in arrays.items()}
