"""Tiny random backbones and small graphs, shared by the tests."""

import string

import numpy as np
import torch
from transformers import (
    AutoConfig,
    AutoModel,
    BertTokenizer,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

from kgflat.graph import Graph, Timeline

WORDS = ["red", "green", "blue", "fox", "owl", "bay", "new", "old", "city", "of", "capital", "country"]


def save_backbone(folder, tied=True, layers=2):
    """A random T5 with a small SentencePiece vocabulary. Untied, it is built like flan-t5."""
    characters = string.ascii_letters + string.digits + ".,:;-[]()/>_|'"
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -2.0), ("▁|", -3.0), ("▁[", -3.0)]
    vocabulary += [(f"▁{word}", -3.0) for word in WORDS] + [(character, -5.0) for character in characters]
    vocabulary += [(f"<extra_id_{index}>", 0.0) for index in (2, 1, 0)]
    T5Tokenizer(vocab=vocabulary, extra_ids=3).save_pretrained(folder)
    config = T5Config(
        vocab_size=len(vocabulary)
        + 256,  # room for the byte tokens, so that our softmax is transformers' own
        d_model=16,
        d_kv=4,
        d_ff=32,
        num_layers=layers,
        num_heads=3,
        feed_forward_proj="relu" if tied else "gated-gelu",
        tie_word_embeddings=tied,
        decoder_start_token_id=0,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = T5ForConditionalGeneration(config)
        if not tied:
            model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.shared.weight))
        for stack in (model.encoder, model.decoder):
            # Large enough that a wrong position shows in the scores.
            stack.block[0].layer[0].SelfAttention.relative_attention_bias.weight.data.normal_()
    model.save_pretrained(folder)
    return str(folder)


def save_encoder(folder, kind="bert", model_class=AutoModel, extra_tokens=0):
    """A random BERT or DistilBERT with a small WordPiece vocabulary, to which rows may be appended."""
    characters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *characters, *string.punctuation]
    pieces += [f"##{character}" for character in characters]
    BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}).save_pretrained(folder)
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(pieces) + extra_tokens,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=160,
        initializer_range=0.3,  # large enough that every token shows in the scores
        **{"intermediate_size" if kind == "bert" else "hidden_dim": 32},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = model_class.from_config(config)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.data.normal_(std=0.1)
    model.save_pretrained(folder)
    return str(folder)


def random_graph(seed=0, entities=40, relations=3, facts=300, temporal=False, held_out=30):
    """Distinct facts drawn at random. Names share words, so the trie forks at several depths."""
    random = np.random.default_rng(seed)
    shape = (entities, relations, entities, 4 if temporal else 1)
    rows = np.stack(np.unravel_index(random.choice(np.prod(shape), facts, replace=False), shape), axis=1)
    rows[:, 3] = (1998 + 3 * rows[:, 3]) * temporal

    def phrase(longest):
        return " ".join(random.choice(WORDS[:5], random.integers(1, longest + 1)))

    return Graph(
        name="random",
        entities=tuple(f"e{index}" for index in range(entities)),
        entity_names=tuple(phrase(3) for _ in range(entities)),
        entity_descriptions=tuple(phrase(6) if index % 4 else "" for index in range(entities)),
        relations=tuple(f"r{index}" for index in range(relations)),
        relation_names=tuple(phrase(3) for _ in range(relations)),
        train=rows[2 * held_out :],
        valid=rows[:held_out],
        test=rows[held_out : 2 * held_out],
        timeline=Timeline("integer") if temporal else None,
    )
