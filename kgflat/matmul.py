"""Single-precision matrix products at the processor's full speed.

torch hands them to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, also in torch, uses it.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_WEIGHTS = 2**16  # below this, setting up a product costs more than it saves


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`, from `[rows, width]` and `[columns, width]`."""
    plain = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32 and inputs.ndim == 2
    large = weight.numel() >= _LEAST_WEIGHTS and len(inputs) > 0
    plain &= weight.is_contiguous() or weight.T.is_contiguous()  # other strides take a very slow path
    if plain and large and _onednn_is_faster() and not torch.is_autocast_enabled("cpu"):
        return _OneDNNProduct.apply(inputs, weight)
    return nn.functional.linear(inputs, weight)


class Linear(nn.Linear):
    """A layer without bias that multiplies with `linear`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight)


@cache
def _onednn_is_faster() -> bool:
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and bool(cpu.get("avx512_f")) and "AMD" in cpu["cpu_name"]


class _OneDNNProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight = context.needs_input_grad
        return (
            linear(gradient, weight.T) if for_inputs else None,
            linear(gradient.T, inputs.T) if for_weight else None,
        )
