"""The learned space in which a query's entity is compared with the keys of slots.

It reads the entity's text as a bag of hashed features, which takes microseconds. A model that answers without
its network therefore still does so after editing.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.ragged import pick
from kgflat.text import Wording

WIDTH = 128
_WORD = re.compile(r"\w+")
_NAME_CHARACTERS = 256


def table_rows(entities: int) -> int:
    """How many vectors the features of so many entities share."""
    return min(2**15, max(2**8, 4 * entities))


class Features(NamedTuple):
    """Two bags for each wording: of the letter triples in its name, and of the words in its description."""

    hashes: Tensor  # [features]
    counts: Tensor  # [2 * wordings]

    @classmethod
    def of(cls, wordings: Sequence[Wording]) -> Features:
        bags: list[list[str]] = []
        for name, description in wordings:
            framed = f"\t{_folded(name[:_NAME_CHARACTERS])}\n"
            triples = [framed[start : start + 3] for start in range(max(1, len(framed) - 2))]
            bags += [triples, [f"\r{word}" for word in _WORD.findall(_folded(description))]]
        hashes = [crc32(feature.encode(errors="replace")) for bag in bags for feature in bag]
        return cls(torch.tensor(hashes, dtype=torch.long), torch.tensor([len(bag) for bag in bags]))

    def keys(self, table: Tensor, kept: Tensor | None = None) -> Tensor:
        """`[wordings, width]`, of length one. `kept` `[features]` is zero for those to leave out."""
        # However long it is, a description counts about as much as the name.
        weights = pick(self.counts.clamp_min(1).rsqrt(), torch.repeat_interleave(self.counts))
        starts = (self.counts.cumsum(0) - self.counts)[::2]
        weights = weights if kept is None else weights * kept
        return F.normalize(
            F.embedding_bag(self.hashes % len(table), table, starts, mode="sum", per_sample_weights=weights)
        )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
