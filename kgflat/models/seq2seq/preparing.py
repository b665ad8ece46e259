"""Turns a graph's text into the arrays that a seq2seq predictor reads. Those of a large graph are cached."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import tokenizers
import torch
from torch import Tensor

from kgflat.cache import cached
from kgflat.evidence import Traits
from kgflat.graph import Graph
from kgflat.models.seq2seq.config import Seq2SeqConfig
from kgflat.models.seq2seq.spans import NAME_TOKENS, Speller
from kgflat.search import Trie
from kgflat.sizes import is_large
from kgflat.text import TextTokenizer, entity_targets, entity_words, order_by_likeness, text_vectors
from kgflat.text.packed import pack, unpack

# Part of the cache's keys. Raise it with any change to what is prepared.
_FORMAT_VERSION = 1
_COMPARED_TOKENS = 40  # of a description, for its vector
_TEXTS_AT_ONCE = 4096


class Prepared(NamedTuple):
    spans: tuple[Tensor, Tensor]
    trie: Trie
    traits: Traits | None


def prepare(graph: Graph, config: Seq2SeqConfig, tokenizer: TextTokenizer, embeddings: Tensor) -> Prepared:
    large, speller = is_large(len(graph.entities)), Speller(tokenizer, config)
    relations = speller.relations(graph.relation_names)
    compared = _COMPARED_TOKENS * (config.evidence and config.text_evidence)
    read, written = config.description_tokens or 0, config.target_description_tokens

    def encoded(texts: Sequence[str], limit: int) -> tuple[Tensor, Tensor]:
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return pack(chain.from_iterable(speller.encode(texts[i : i + _TEXTS_AT_ONCE], limit) for i in starts))

    def tokenise() -> dict[str, Tensor]:
        names = encoded(graph.entity_names, NAME_TOKENS)
        descriptions = encoded(graph.entity_descriptions, max(read, written, compared))

        def described(limit: int) -> Iterator[list[int]]:
            return tokenizer.describe(unpack(*names), unpack(*descriptions), limit)

        ids, lengths = pack(chain(tokenizer.distinguish(described(read)), tokenizer.distinguish(relations)))
        trie = Trie.of(entity_targets(tokenizer, described(written)), config.objective == "trie")
        arrays = {"ids": ids, "lengths": lengths, **trie.arrays()}
        if compared:
            pairs = zip(unpack(*names), unpack(*descriptions), strict=True)
            arrays["text_ids"], arrays["text_lengths"] = pack(name + text[:compared] for name, text in pairs)
            arrays["words"] = torch.from_numpy(entity_words(graph.entity_names, graph.entity_descriptions))
        return arrays

    def embed() -> dict[str, Tensor]:
        vectors, relation_vectors = text_vectors(unpack(*texts), relations, embeddings)
        order = {"order": order_by_likeness(vectors)} if large else {}
        return {"vectors": vectors, "relation_vectors": relation_vectors, **order}

    def kept(compute: Callable[[], dict[str, Tensor]], *sources: object) -> dict[str, Tensor]:
        if not large:
            return compute()
        arrays = cached(
            map(_content, (_FORMAT_VERSION, tokenizers.__version__, relations, *sources)),
            lambda: {name: tensor.numpy() for name, tensor in compute().items()},
        )
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    settings = read, written, compared, config.compact, config.stand_in_words, config.objective
    arrays = kept(tokenise, settings, tokenizer.definition, graph.entity_names, graph.entity_descriptions)
    traits = None
    if compared:
        # An entry of their own, because the embeddings of the byte tokens follow the seed.
        texts = arrays["text_ids"], arrays["text_lengths"]
        traits = Traits(arrays["words"], **kept(embed, *texts, embeddings))
    return Prepared((arrays["ids"], arrays["lengths"]), Trie(arrays), traits)


def _content(source: object) -> bytes | memoryview:
    return source.contiguous().numpy().data if isinstance(source, Tensor) else json.dumps(source).encode()
