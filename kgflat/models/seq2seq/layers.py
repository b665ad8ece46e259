"""T5's layers, on unpadded tokens `[tokens, width]`. The caller says what each token attends to.

Modules are named as in transformers' checkpoints, whose classes take longer to import than a run to load.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.errors import KGFlatError
from kgflat.matmul import Linear, padded

type Architecture = Mapping[str, Any]  # as in a T5's config.json
type AttendToSelf = Callable[[Tensor, Tensor, Tensor], Tensor]  # from asking, keys and values
type AttendToMemory = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gated-relu": F.relu,
    "gated-gelu": partial(F.gelu, approximate="tanh"),
    "gated-silu": F.silu,
}


def norm(architecture: Architecture) -> nn.RMSNorm:
    return nn.RMSNorm(architecture["d_model"], architecture["layer_norm_epsilon"])


class Projections(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, inner = architecture["d_model"], architecture["num_heads"] * architecture["d_kv"]
        self.q, self.k, self.v = (Linear(width, inner) for _ in range(3))
        self.o = Linear(inner, width)


class PositionBias(nn.Module):
    """A learned score for each distance: exact when near, and in logarithmic buckets when far."""

    def __init__(self, architecture: Architecture, causal: bool) -> None:
        super().__init__()
        buckets, self._causal = architecture["relative_attention_num_buckets"], causal
        self._farthest = architecture["relative_attention_max_distance"]
        self.weight = nn.Parameter(torch.empty(buckets, architecture["num_heads"]))

    def forward(self, behind: Tensor) -> Tensor:
        """From how far each key lies behind its query, `[asking, keys]`, to `[heads, asking, keys]`."""
        buckets = len(self.weight) if self._causal else len(self.weight) // 2
        distance, exact = behind.abs(), buckets // 2
        far = (distance.clamp_min(1) / exact).log() / math.log(self._farthest / exact) * (buckets - exact)
        bucket = torch.where(distance < exact, distance, (exact + far.long()).clamp_max(buckets - 1))
        bucket = bucket if self._causal else bucket + buckets * (behind < 0)
        return F.embedding(bucket, self.weight).movedim(2, 0).contiguous()  # as CUDA's fused attention needs


class SelfAttentionLayer(nn.Module):
    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        self.SelfAttention = Projections(architecture)
        self.layer_norm, self.dropout = norm(architecture), nn.Dropout(dropout)

    def forward(self, states: Tensor, attend: AttendToSelf) -> Tensor:
        own, normed = self.SelfAttention, self.layer_norm(states)
        return states + self.dropout(own.o(attend(own.q(normed), own.k(normed), own.v(normed))))


class CrossAttentionLayer(nn.Module):
    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        self.EncDecAttention = Projections(architecture)
        self.layer_norm, self.dropout = norm(architecture), nn.Dropout(dropout)

    def keys_and_values(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.EncDecAttention.k(memory), self.EncDecAttention.v(memory)

    def forward(self, states: Tensor, attend: AttendToMemory) -> Tensor:
        own = self.EncDecAttention
        return states + self.dropout(own.o(attend(own.q(self.layer_norm(states)))))


class Dense(nn.Module):
    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        width, inner, kind = (architecture[name] for name in ("d_model", "d_ff", "feed_forward_proj"))
        if kind not in _ACTIVATIONS:
            raise KGFlatError(f"the backbone's activation {kind!r} is none of {', '.join(_ACTIVATIONS)}")
        self._activation, self._gated = _ACTIVATIONS[kind], kind.startswith("gated")
        if self._gated:
            self.wi_0, self.wi_1 = Linear(width, inner), Linear(width, inner)
        else:
            self.wi = Linear(width, inner)
        self.wo, self.dropout = Linear(inner, width), nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        if self._gated:
            return self.wo(self.dropout(self._activation(self.wi_0(states)) * self.wi_1(states)))
        inner = self.wi(states)
        in_place = self._activation is F.relu and not torch.is_grad_enabled()
        return self.wo(self.dropout(inner.relu_() if in_place else self._activation(inner)))


class FeedForwardLayer(nn.Module):
    def __init__(self, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        self.DenseReluDense = Dense(architecture, dropout)
        self.layer_norm, self.dropout = norm(architecture), nn.Dropout(dropout)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.dropout(self.DenseReluDense(self.layer_norm(states)))


class Block(nn.Module):
    def __init__(self, architecture: Architecture, dropout: float, in_decoder: bool) -> None:
        super().__init__()
        kinds = SelfAttentionLayer, *[CrossAttentionLayer] * in_decoder, FeedForwardLayer
        self.layer: Any = nn.ModuleList(kind(architecture, dropout) for kind in kinds)

    def forward(
        self, states: Tensor, to_self: AttendToSelf, to_memory: AttendToMemory | None = None
    ) -> Tensor:
        states = self.layer[0](states, to_self)
        return self.layer[-1](states if to_memory is None else self.layer[1](states, to_memory))


class Stack(nn.ModuleList):
    """The encoder's blocks or the decoder's. The first holds the position bias of all."""

    def __init__(self, architecture: Architecture, dropout: float, is_decoder: bool) -> None:
        layers = architecture["num_decoder_layers" if is_decoder else "num_layers"]
        blocks = [Block(architecture, dropout, is_decoder) for _ in range(layers)]
        blocks[0].layer[0].SelfAttention.relative_attention_bias = PositionBias(architecture, is_decoder)
        super().__init__(blocks)

    def run(
        self, states: Tensor, to_self: Callable[..., Tensor], to_memory: Callable[..., Tensor] | None = None
    ) -> Tensor:
        """Through all blocks. Each of the two functions is told the block's index first."""
        tokens = len(states)
        # Padded once, or every product would copy its input. But an editor reads each row's gradient.
        if states.is_cpu and (self.training or not torch.is_grad_enabled()):
            states = padded(states)

        def attend(to: Callable[..., Tensor], index: int, *parts: Tensor) -> Tensor:
            if len(states) == tokens:
                return to(index, *parts)
            return padded(to(index, *(part[:tokens] for part in parts)))

        for index, block in enumerate(self):
            reading = None if to_memory is None else partial(attend, to_memory, index)
            states = block(states, partial(attend, to_self, index), reading)
        return states[:tokens]

    def position_bias(self, behind: Tensor) -> Tensor:
        return self.get_submodule("0.layer.0.SelfAttention.relative_attention_bias")(behind)
