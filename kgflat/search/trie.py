"""The trie of entity codes: marisa-trie stores it, and flat arrays derived from that serve decoding."""

from collections.abc import Sequence

import marisa_trie
import numpy as np
import torch
from torch import Tensor, nn

from kgflat.ragged import pick, spread

# A key has one character per token. This offset clears NUL and the surrogates, which a key cannot hold.
_FIRST_CHARACTER = 0x10000
_ENTITY_FORMAT = "<I"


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

    def __init__(self, codes: marisa_trie.RecordTrie) -> None:
        super().__init__()
        self.codes = codes
        keys, records = zip(*sorted(codes.iteritems()), strict=True)
        arrays = _flatten(_token_matrix(keys), np.array(records)[:, 0])
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array).long(), persistent=False)

    @classmethod
    def of(cls, codes: Sequence[Sequence[int]], cut: bool = False) -> "Trie":
        """Build from each entity's code, of which none may equal another or be a prefix of one.

        With `cut`, codes lose every token after the first that has no sibling. Such a token is certain
        when the softmax runs over siblings, so decoding it would be wasted work.
        """
        keys = ["".join([chr(_FIRST_CHARACTER + token) for token in code]) for code in codes]
        if cut:
            keys = _without_forced_tokens(keys)
        return cls(marisa_trie.RecordTrie(_ENTITY_FORMAT, [(key, (i,)) for i, key in enumerate(keys)]))

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Trie":
        """The inverse of `trie.codes.tobytes()`."""
        return cls(marisa_trie.RecordTrie(_ENTITY_FORMAT).frombytes(stored))

    def extended(self, tokens: Sequence[int]) -> "Trie":
        """With a further entity for each of these tokens, as a child of the root. No other code changes."""
        first = len(self.order)
        added = [(chr(_FIRST_CHARACTER + token), (first + index,)) for index, token in enumerate(tokens)]
        return Trie(marisa_trie.RecordTrie(_ENTITY_FORMAT, self.codes.items() + added)).to(self.token.device)

    def __len__(self) -> int:
        return len(self.token)

    def branches(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """For every child of these nodes, its parent's index in `nodes`, and the child."""
        first = pick(self.child_offsets, nodes)
        parent, place = spread(pick(self.child_offsets, nodes + 1) - first)
        return parent, pick(first, parent) + place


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


def _token_matrix(keys: Sequence[str]) -> np.ndarray:
    """`[keys, longest]`, negative past a key's end."""
    return np.array(keys).view(np.int32).reshape(len(keys), -1) - _FIRST_CHARACTER


def _shared_with_previous(tokens: np.ndarray) -> np.ndarray:
    """For sorted codes, the length of the prefix that each shares with the one before."""
    return np.append(0, (tokens[1:] != tokens[:-1]).argmax(axis=1))


def _without_forced_tokens(keys: list[str]) -> list[str]:
    order = sorted(range(len(keys)), key=keys.__getitem__)
    tokens = _token_matrix([keys[index] for index in order])
    shared = _shared_with_previous(tokens)
    cut = [key[0] for key in keys]
    for depth in np.unique(shared[shared > 0]).tolist():
        node = (shared < depth).cumsum()  # codes with the same first `depth` tokens get the same number
        forks = np.zeros(node[-1] + 1, dtype=bool)
        forks[node[shared == depth]] = True
        for row in np.flatnonzero(forks[node]).tolist():
            cut[order[row]] += keys[order[row]][depth]
    return cut


def _flatten(tokens: np.ndarray, order: np.ndarray) -> dict[str, np.ndarray]:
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
    return {
        "token": np.append(-1, tokens[start, level]),
        "depth": np.append(0, level + 1),
        "child_offsets": 1 + sorted_paths[start, level].searchsorted(np.arange(nodes + 1)),
        "start": np.append(0, start),
        "size": np.bincount(sorted_paths[sorted_paths >= 0], minlength=nodes),
        "entity": entity,
        "order": order.copy(),
        "paths": sorted_paths[order.argsort()],
    }
