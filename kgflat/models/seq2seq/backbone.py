"""A pretrained T5: its token tables, its encoder and its decoder's blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
lazy from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from kgflat.matmul import linear, padded
from kgflat.models.attention import MASKED, mix
from kgflat.models.hub import loading, require_family
from kgflat.models.seq2seq.layers import Stack, norm
from kgflat.pairs import cells, from_tables, pair_logits
from kgflat.ragged import Grid, number, spread
from kgflat.text import TextTokenizer

_CACHED_TOKENS = 1024  # whose states stay in a CPU's cache from one layer to the next
_ARCHITECTURE = (
    "vocab_size",
    "d_model",
    "d_kv",
    "d_ff",
    "num_layers",
    "num_decoder_layers",
    "num_heads",
    "relative_attention_num_buckets",
    "relative_attention_max_distance",
    "layer_norm_epsilon",
    "feed_forward_proj",
)


class Memory(NamedTuple):
    """The encoder's output for a batch of queries."""

    states: Tensor  # [tokens, width]
    grid: Grid  # tokens by query
    mask: Tensor  # [queries, 1, 1, positions], to add to attention scores

    @classmethod
    def join(cls, states: Sequence[Tensor]) -> Memory:
        """From each query's states `[tokens, width]`, all of them visible."""
        lengths = torch.tensor([len(own) for own in states], device=states[0].device)
        grid = Grid(*spread(lengths), len(states))
        mask = torch.arange(grid.columns, device=lengths.device) >= lengths[:, None]
        return cls(torch.cat(list(states)), grid, mask[:, None, None] * MASKED)

    def split(self) -> Sequence[Tensor]:
        """The inverse of `join`."""
        return self.states.split((self.mask == 0).flatten(1).sum(1).tolist())


class Backbone(nn.Module):
    """A T5 encoder and decoder. `architecture` is the JSON from which it is rebuilt."""

    def __init__(self, architecture: dict[str, Any], dropout: float) -> None:
        """The weights are empty until `load_state_dict(..., assign=True)`."""
        super().__init__()
        self.architecture = architecture
        self.width: int = architecture["d_model"]
        self.heads: int = architecture["num_heads"]
        self.start_token: int = architecture["start_token"]
        self.dropout = nn.Dropout(dropout)
        # For a trainer that keeps a dense `.grad` on the token tables. Each look-up then adds only its own
        # rows to it, where it would otherwise allocate and fill a whole table.
        self.sparse_gradients = False

        with torch.device("meta"):
            self.encoder: Any = Stack(architecture, dropout, is_decoder=False)
            self.decoder: Any = Stack(architecture, dropout, is_decoder=True)
            self.encoder_norm, self.decoder_norm = norm(architecture), norm(architecture)
            shape = (architecture["vocab_size"], self.width)
            self.embeddings = nn.Parameter(torch.empty(shape))
            self.head = None if architecture["tied_head"] else nn.Parameter(torch.empty(shape))

    @classmethod
    def pretrained(
        cls, name: str, decoder_layers: int | None, dropout: float
    ) -> tuple[Backbone, TextTokenizer]:
        """Load a T5 and its tokenizer, and give the tokenizer's byte tokens rows of their own."""
        t5, tokenizer = _download(name)
        blocks = list(t5.decoder.block)
        kept = min(len(blocks), decoder_layers or max(3, len(blocks) // 2))
        # The first layer holds the position bias, and the output head expects the last ones.
        t5.decoder.block = nn.ModuleList([blocks[0], *blocks[len(blocks) - kept + 1 :]])
        # transformers says that every T5 is tied, so ask the weights.
        tied = t5.lm_head.weight is t5.shared.weight
        rows = max(tokenizer.size, t5.config.vocab_size)
        architecture = {name: getattr(t5.config, name) for name in _ARCHITECTURE} | {
            "vocab_size": rows,
            "num_decoder_layers": kept,
            "tied_head": tied,
            "scaled_outputs": getattr(t5.config, "scale_decoder_outputs", tied),
            "start_token": t5.config.decoder_start_token_id,
        }
        weights = {"embeddings": _extend(t5.shared.weight.data, rows)}
        if not tied:
            weights["head"] = _extend(t5.lm_head.weight.data, rows)
        for side, stack in (("encoder", t5.encoder), ("decoder", t5.decoder)):
            weights |= stack.block.state_dict(prefix=f"{side}.")
            weights[f"{side}_norm.weight"] = stack.final_layer_norm.weight.data
        backbone = cls(architecture, dropout)
        backbone.load_state_dict(weights, assign=True)
        return backbone, tokenizer

    def embed(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.embeddings, sparse=self.sparse_gradients)

    def encode(self, inputs: Tensor, query: Tensor, queries: int, visible: Tensor) -> Memory:
        """Encode input vectors `[tokens, width]`. No attention falls on a token that is not `visible`."""
        grid = Grid.of_lists(query, queries)
        mask = (~grid.pad(visible))[:, None, None] * MASKED
        if not inputs.is_cpu or torch.is_grad_enabled() or len(inputs) <= _CACHED_TOKENS:
            return Memory(self._encoded(inputs, grid, mask), grid, mask)
        # Parts of whole queries, each of which ends before a multiple of so many tokens.
        part = (query.bincount().cumsum(0) - 1) // max(1, _CACHED_TOKENS - grid.columns)
        sizes, states = part[query].unique_consecutive(return_counts=True)[1].tolist(), []
        for own_inputs, own_query in zip(inputs.split(sizes), query.split(sizes), strict=True):
            first, end = int(own_query[0]), int(own_query[-1]) + 1
            own = Grid.of_lists(own_query - first, end - first)
            states.append(self._encoded(own_inputs, own, mask[first:end, ..., : own.columns]))
        return Memory(torch.cat(states), grid, mask)

    def _encoded(self, inputs: Tensor, grid: Grid, mask: Tensor) -> Tensor:
        place = torch.arange(grid.columns, device=inputs.device)
        bias = self.encoder.position_bias(place[:, None] - place) + mask

        def to_self(layer: int, asking: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return self.attend(grid, grid.pad(keys), grid.pad(values), bias, asking)

        return self.dropout(self.encoder_norm(self.encoder.run(self.dropout(inputs), to_self)))

    def attend(self, grid: Grid, keys: Tensor, values: Tensor, bias: Tensor, asking: Tensor) -> Tensor:
        """Attention from `asking` `[items, inner]` to their row's keys and values `[rows, positions, inner]`.

        Only this product is padded. The linear layers, where the time goes, never are.
        """
        dropout = self.dropout.p if self.training else 0.0
        return grid.unpad(mix(grid.pad(asking), keys, values, bias, self.heads, dropout, scale=1.0))

    @property
    def output_table(self) -> Tensor:
        return self.embeddings if self.head is None else self.head

    @property
    def output_scale(self) -> float:
        return self.width**-0.5 if self.architecture["scaled_outputs"] else 1.0

    def logits(self, states: Tensor) -> Tensor:
        """From decoder states `[nodes, width]` to `[nodes, vocabulary]`."""
        return linear(states * self.output_scale, self.output_table).float()

    def token_logits(self, states: Tensor, state: Tensor, token: Tensor, normalised: bool) -> Tensor:
        """For pairs of a state's index and a token. They may be `normalised` over the vocabulary."""
        if not torch.is_grad_enabled():
            pairs = states * self.output_scale, self.output_table, state, token
            return from_tables(*pairs, normalised=True) if normalised else pair_logits(*pairs)
        if normalised:
            return cells(self.logits(states).log_softmax(1), state, token)
        needed, token = number(token, len(self.embeddings))
        rows = nn.functional.embedding(padded(needed), self.output_table, sparse=self.sparse_gradients)
        return cells(linear(states * self.output_scale, rows), state, token).float()


def _download(name: str) -> tuple[Any, TextTokenizer]:
    with loading(f"the backbone {name!r}"):
        require_family(name, "seq2seq")
        t5 = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError("its tokenizer is not a SentencePiece one")
    return t5, TextTokenizer.adapt(tokenizer.backend_tokenizer)


def _extend(table: Tensor, rows: int) -> Tensor:
    """New rows lie round the mean, far enough apart to be told from each other."""
    sample = table[:: max(1, len(table) // 1000)]
    noise = torch.randn(rows - len(table), table.shape[1])
    return torch.cat([table, sample.mean(0) + 0.5 * sample.std(0) * noise])
