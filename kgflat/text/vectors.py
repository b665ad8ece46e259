"""A vector for each text, from the backbone's token embeddings. No layer is run, so it takes a second."""

import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.matmul import linear
from kgflat.text.layout import QueryLayout

WIDTH = 192
_WHITENING = 0.25  # 0.5 would give every direction the same variance, and noise too much


def text_vectors(
    entities: list[list[int]], relations: list[list[int]], embeddings: Tensor
) -> tuple[Tensor, Tensor]:
    """Vectors for these entities' tokens, and for each direction of these relations', in half precision."""
    # A name such as "person born in city" tends to end with the kind of its tail, and start with its head's.
    halves = [
        (name, half) for name in relations for half in (name[len(name) // 2 :], name[: (len(name) + 1) // 2])
    ]
    vectors = _vectors(entities + [name + 2 * half for name, half in halves], embeddings)
    return vectors[: len(entities)].half(), vectors[len(entities) :].half()


def _vectors(texts: list[list[int]], embeddings: Tensor) -> Tensor:
    """The idf-weighted mean of each text's tokens, on its main axes and of length one: `[texts, width]`."""
    ids, lengths = QueryLayout.pack(texts)
    rarity = (len(texts) / (1 + ids.bincount(minlength=1))).log().clamp_min(0.1)
    starts = lengths.cumsum(0) - lengths
    sums = F.embedding_bag(ids, F.normalize(embeddings), starts, mode="sum", per_sample_weights=rarity[ids])
    vectors = F.normalize(sums)
    vectors -= vectors.mean(0)
    variances, axes = torch.linalg.eigh(linear(vectors.T.contiguous(), vectors.T))
    axes = axes[:, -WIDTH:] * variances[-WIDTH:].clamp_min(1e-4) ** -_WHITENING
    return F.normalize(linear(vectors, axes.T.contiguous())) * (lengths > 0)[:, None]
