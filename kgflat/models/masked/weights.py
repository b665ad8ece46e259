"""Reads transformers' BERT and DistilBERT models into an `Encoder`."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
lazy from transformers import AutoConfig, AutoModel, AutoTokenizer, BertForMaskedLM

from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.models.hub import loading, require_family
from kgflat.models.masked.encoder import Architecture, Encoder
from kgflat.models.masked.layout import plain_definition

# A layer's parts by our name, BERT's and DistilBERT's. The two compute the same.
_PARTS = (
    ("query", "attention.self.query", "attention.q_lin"),
    ("key", "attention.self.key", "attention.k_lin"),
    ("value", "attention.self.value", "attention.v_lin"),
    ("mixed", "attention.output.dense", "attention.out_lin"),
    ("attention_norm", "attention.output.LayerNorm", "sa_layer_norm"),
    ("ffn.up", "intermediate.dense", "ffn.lin1"),
    ("ffn.down", "output.dense", "ffn.lin2"),
    ("ffn_norm", "output.LayerNorm", "output_layer_norm"),
)


class Checkpoint(NamedTuple):
    """A trained `BertForMaskedLM`, with its vocabulary taken apart."""

    encoder: Encoder
    tokenizer: str
    entities: Tensor  # [entities, width]
    relations: Tensor  # [relations, width]
    entity_bias: Tensor  # [entities]


def read_backbone(name: str, dropout: float) -> tuple[Encoder, str]:
    """A pretrained encoder whose head changes nothing, and its tokenizer's definition."""
    with loading(f"the backbone {name!r}"):
        require_family(name, "masked")
        bert = _read_model(AutoModel, name)
        tokenizer, words = _read_tokenizer(name)
        if words > bert.config.vocab_size:
            raise KGFlatError(f"its tokenizer has {words:,} tokens, and its model {bert.config.vocab_size:,}")
        width = bert.config.hidden_size
        head = {"head.weight": torch.eye(width), "head.bias": torch.zeros(width)}
        return _encoder(bert, words, head, dropout), tokenizer


def read_checkpoint(folder: Path, tokenizer_name: str | None, graph: Graph, dropout: float) -> Checkpoint:
    """A model whose vocabulary is BERT's, then this graph's entities, then its relations."""
    with loading(f"the checkpoint {folder}"):
        if not (folder / "config.json").is_file():
            raise KGFlatError("it is not a folder with a config.json")
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type != "bert":
            raise KGFlatError(f"it is a {config.model_type} model, not a BertForMaskedLM")
        if tokenizer_name is None and not any(
            (folder / f).is_file() for f in ("tokenizer.json", "vocab.txt")
        ):
            raise KGFlatError("it has no tokenizer; name the one of its BERT with `tokenizer=`")
        tokenizer, words = _read_tokenizer(tokenizer_name or str(folder))
        sizes = [words, len(graph.entities), len(graph.relations)]
        if sum(sizes) != config.vocab_size:
            raise KGFlatError(
                f"it has {config.vocab_size:,} tokens, but {words:,} words and the {sizes[1]:,} entities and"
                f" {sizes[2]:,} relations of {graph.name!r} make {sum(sizes):,}"
            )
        model = _read_model(BertForMaskedLM, str(folder))
        table, output = model.get_input_embeddings().weight.data, model.cls.predictions
        if not torch.equal(output.decoder.weight, table):
            raise KGFlatError("its output vectors are not tied to its input tokens")
        head = output.transform.dense.state_dict(prefix="head.")
        head |= output.transform.LayerNorm.state_dict(prefix="head_norm.")
        _, entities, relations = (part.clone() for part in table.split(sizes))
        bias = output.decoder.bias.data.split(sizes)[1].clone()
        return Checkpoint(_encoder(model.bert, words, head, dropout), tokenizer, entities, relations, bias)


def _read_model(kind: Any, name: str) -> Any:
    model, report = kind.from_pretrained(
        name,
        dtype=torch.float32,
        weights_only=True,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # reported below, by name
    )
    # transformers fills what is missing with random numbers. The pooler is never used.
    unusable = [key for key in report["missing_keys"] if not key.startswith("pooler.")]
    if unusable := unusable + [key for key, *_ in report["mismatched_keys"]]:
        raise KGFlatError(f"its weights lack {min(unusable)} in the size that its config.json gives")
    return model


def _read_tokenizer(name: str) -> tuple[str, int]:
    """Its definition, and its size without any tokens that were appended to it."""
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise KGFlatError("its tokenizer is not BERT's WordPiece")
    backend = tokenizer.backend_tokenizer
    words = backend.get_vocab(with_added_tokens=False)
    if words.keys() <= set(tokenizer.all_special_tokens):
        raise KGFlatError("it has no tokenizer")  # transformers makes up one of control tokens alone
    return plain_definition(backend), len(words)


def _encoder(bert: Any, words: int, head: dict[str, Tensor], dropout: float) -> Encoder:
    config, embeddings = bert.config, bert.embeddings
    distilled = config.model_type == "distilbert"
    if (config.activation if distilled else config.hidden_act) != "gelu":
        raise KGFlatError("its activation is not BERT's gelu")
    if getattr(config, "position_embedding_type", "absolute") != "absolute":
        raise KGFlatError("its positions are not absolute, as BERT's are")
    positions = embeddings.position_embeddings.weight.data
    if not distilled:  # every token is of the first type
        positions = positions + embeddings.token_type_embeddings.weight.data[0]
    weights = head | {"words": embeddings.word_embeddings.weight.data[:words].clone(), "positions": positions}
    weights |= embeddings.LayerNorm.state_dict(prefix="norm.")
    for index, layer in enumerate((bert.transformer if distilled else bert.encoder).layer):
        for ours, *theirs in _PARTS:
            weights |= layer.get_submodule(theirs[distilled]).state_dict(prefix=f"layers.{index}.{ours}.")
    architecture = Architecture(
        words=words,
        positions=len(positions),
        width=config.hidden_size,
        inner_width=len(weights["layers.0.ffn.up.bias"]),
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        epsilon=embeddings.LayerNorm.eps,
        deep_head="head_norm.weight" in head,
    )
    encoder = Encoder(architecture, dropout)
    encoder.load_state_dict(weights, assign=True)
    return encoder
