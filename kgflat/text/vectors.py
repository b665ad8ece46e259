"""A vector for each text, from the backbone's token embeddings. No layer is run, so it takes a second."""

from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.matmul import linear
from kgflat.sizes import is_large
from kgflat.text.packed import pack, parts

WIDTH = 192
_WHITENING = 0.25  # 0.5 would give every direction the same variance, and noise too much
_SAMPLE = 20_000  # texts from which the axes of very many are estimated
_TEXTS_AT_ONCE = 4096
_LANDMARKS = 512


def text_vectors(
    entities: Iterable[list[int]], relations: list[list[int]], embeddings: Tensor
) -> tuple[Tensor, Tensor]:
    """Vectors for these entities' tokens, and for each direction of these relations', in half precision."""
    # A name such as "person born in city" tends to end with the kind of its tail, and start with its head's.
    halves = [
        (name, half) for name in relations for half in (name[len(name) // 2 :], name[: (len(name) + 1) // 2])
    ]
    vectors = _vectors(*pack(chain(entities, (name + 2 * half for name, half in halves))), embeddings)
    count = len(vectors) - len(halves)
    return vectors[:count], vectors[count:].clone()


def order_by_likeness(vectors: Tensor) -> Tensor:
    """An order of these vectors in which like ones lie close: by their nearest two of some landmarks."""
    landmarks = vectors[:: max(1, len(vectors) // _LANDMARKS)].float()
    keys = []
    for part in vectors.split(_TEXTS_AT_ONCE):
        cosines = linear(part.float(), landmarks).numpy()
        nearest = cosines.argmax(1)
        cosines[range(len(part)), nearest] = -2
        keys.append(torch.from_numpy(nearest * len(landmarks) + cosines.argmax(1)))
    return torch.cat(keys).argsort(stable=True)


def _vectors(ids: Tensor, lengths: Tensor, embeddings: Tensor) -> Tensor:
    """The idf-weighted mean of each text's tokens, on its main axes and of length one: `[texts, width]`."""
    count, embeddings = len(lengths), F.normalize(embeddings)
    rarity = (count / (1 + ids.bincount(minlength=1))).log().clamp_min(0.1)

    def means(ids: Tensor, lengths: Tensor) -> Tensor:
        starts = lengths.cumsum(0) - lengths
        return F.normalize(
            F.embedding_bag(ids, embeddings, starts, mode="sum", per_sample_weights=rarity[ids])
        )

    size, stride = (_TEXTS_AT_ONCE, max(1, count // _SAMPLE)) if is_large(count) else (count, 1)
    sampled = torch.arange(count) % stride == 0
    sample = means(ids[sampled.repeat_interleave(lengths)], lengths[sampled])
    centre = sample.mean(0)
    sample -= centre
    variances, axes = torch.linalg.eigh(linear(sample.T.contiguous(), sample.T))
    axes = (axes[:, -WIDTH:] * variances[-WIDTH:].clamp_min(1e-4) ** -_WHITENING).T.contiguous()
    vectors = torch.empty(count, len(axes), dtype=torch.half)
    for rows, part in zip(vectors.split(size), parts(ids, lengths, size), strict=True):
        rows.copy_(F.normalize(linear(means(*part).sub_(centre), axes)) * (part[1] > 0)[:, None])
    return vectors
