"""The tokens of many texts in two arrays, which take a tenth of the memory of Python's lists."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

_TEXTS_AT_ONCE = 4096


def pack(spans: Iterable[list[int]]) -> tuple[Tensor, Tensor]:
    """The ids of these spans, end to end, and their lengths."""
    ids, lengths = array("q"), array("q")
    for span in spans:
        ids.fromlist(span)
        lengths.append(len(span))
    return torch.from_numpy(np.array(ids)), torch.from_numpy(np.array(lengths))


def unpack(ids: Tensor, lengths: Tensor) -> Iterator[list[int]]:
    """The inverse of `pack`."""
    for part_ids, part_lengths in parts(ids, lengths, _TEXTS_AT_ONCE):
        tokens = part_ids.tolist()
        yield from (tokens[start:end] for start, end in pairwise([0, *part_lengths.cumsum(0).tolist()]))


def parts(ids: Tensor, lengths: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The same two arrays for each `size` spans in turn."""
    split = lengths.split(size)
    return zip(ids.split([int(part.sum()) for part in split]), split, strict=True)
