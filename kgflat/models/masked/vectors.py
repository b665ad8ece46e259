"""Makes the tokens of entities and relations from their text."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from kgflat.models.masked.encoder import Encoder
from kgflat.models.masked.layout import Layout, Tokens
from kgflat.ragged import pick, sum_by
from kgflat.text import Wording

_DESCRIPTION_TOKENS = 20  # at least: they are read only once, so more are affordable than in a query
_BATCH = 64


@torch.no_grad()
def mean_states(
    encoder: Encoder, layout: Layout, wordings: Sequence[Wording], progress: bool = False
) -> Tensor:
    """The mean of the encoder's last states over each entity's text, `[wordings, width]`."""
    texts = [layout.sentence(layout.entity_text(wording, _DESCRIPTION_TOKENS)) for wording in wordings]
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # so that attention pads little
    means = encoder.words.new_empty(len(texts), encoder.architecture.width)
    with tqdm(desc="Entity tokens", total=len(texts), unit=" entities", disable=not progress) as bar:
        for batch in (order[start : start + _BATCH] for start in range(0, len(texts), _BATCH)):
            owner, ids = Tokens.pack([texts[index] for index in batch], means.device)
            means[batch] = _mean_by(encoder(pick(encoder.words, ids), owner, len(batch)), owner, len(batch))
            bar.update(len(batch))
    return means


@torch.no_grad()
def mean_words(encoder: Encoder, layout: Layout, names: Sequence[str]) -> Tensor:
    """The mean embedding of each relation's name, `[names, width]`. A relation is only ever an input."""
    owner, ids = Tokens.pack([layout.relation_text(name) for name in names], encoder.words.device)
    return _mean_by(pick(encoder.words, ids), owner, len(names))


def _mean_by(vectors: Tensor, owner: Tensor, lists: int) -> Tensor:
    return sum_by(vectors.float(), owner, lists) / owner.bincount(minlength=lists)[:, None]
