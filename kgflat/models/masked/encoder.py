"""BERT's layers, run on unpadded tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.matmul import Linear, padded
from kgflat.models.attention import MASKED, mix
from kgflat.ragged import Grid, pick, places


@dataclass(frozen=True)
class Architecture:
    """The sizes from which an encoder is rebuilt."""

    words: int
    positions: int
    width: int
    inner_width: int
    layers: int
    heads: int
    epsilon: float
    deep_head: bool  # BertForMaskedLM's, where a GELU and a norm follow the linear layer


class Encoder(nn.Module):
    """A BERT encoder, and the head that turns the mask's last state into a vector to score entities by."""

    def __init__(self, architecture: Architecture, dropout: float) -> None:
        """The weights are empty until `load_state_dict(..., assign=True)`."""
        super().__init__()
        self.architecture, width = architecture, architecture.width
        with torch.device("meta"):
            self.words = nn.Parameter(torch.empty(architecture.words, width))
            self.positions = nn.Parameter(torch.empty(architecture.positions, width))
            self.norm = nn.LayerNorm(width, architecture.epsilon)
            self.layers = nn.ModuleList(_Layer(architecture, dropout) for _ in range(architecture.layers))
            self.head = Linear(width, width, bias=True)
            self.head_norm = nn.LayerNorm(width, architecture.epsilon) if architecture.deep_head else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, inputs: Tensor, owner: Tensor, lists: int, wanted: Tensor | None = None) -> Tensor:
        """The last states of input vectors `[tokens, width]`, or of one `wanted` token from each list."""
        place = places(owner, lists)
        grid = Grid(owner, place, lists)
        bias = grid.pad(inputs.new_zeros(len(inputs)), MASKED)[:, None, None]
        states = self.dropout(self.norm(inputs + pick(self.positions, place)))
        for layer in self.layers[:-1]:
            states = layer(states, grid, bias)
        return self.layers[-1](states, grid, bias, wanted)

    def ffn_sites(self) -> dict[str, nn.Module]:
        return {f"encoder.{index}": layer.get_submodule("ffn") for index, layer in enumerate(self.layers)}

    def read_out(self, states: Tensor) -> Tensor:
        """The head, on `[queries, width]`."""
        states = self.head(states).float()
        return states if self.head_norm is None else self.head_norm(F.gelu(states))


class _Layer(nn.Module):
    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        width, self.heads = architecture.width, architecture.heads
        self.query, self.key, self.value, self.mixed = (Linear(width, width, bias=True) for _ in range(4))
        self.attention_norm = nn.LayerNorm(width, architecture.epsilon)
        self.ffn = _FeedForward(width, architecture.inner_width, dropout)
        self.ffn_norm = nn.LayerNorm(width, architecture.epsilon)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, grid: Grid, bias: Tensor, wanted: Tensor | None = None) -> Tensor:
        keys, values = grid.pad(self.key(states)), grid.pad(self.value(states))
        if wanted is not None:  # the other tokens serve only as keys and values
            states, rows = pick(states, wanted), torch.arange(grid.rows, device=states.device)
            grid = Grid.of_lists(rows, grid.rows)
        rate = self.dropout.p if self.training else 0.0
        mixed = grid.unpad(mix(grid.pad(self.query(states)), keys, values, bias, self.heads, rate, None))
        return self.ffn_norm(self.ffn(self.attention_norm(states + self.dropout(self.mixed(mixed)))))


class _FeedForward(nn.Module):
    """With its residual, like T5's, so that an extra FFN attaches to both in the same way."""

    def __init__(self, width: int, inner_width: int, dropout: float) -> None:
        super().__init__()
        self.up, self.down = Linear(width, inner_width, bias=True), Linear(inner_width, width, bias=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        # Padded, because oneDNN also compiles and keeps a GELU for each shape.
        return states + self.dropout(self.down(F.gelu(self.up(padded(states))))[: len(states)])
