"""Single-precision matrix products at the processor's full speed.

torch hands them to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, also in torch, uses it.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEAST_WEIGHTS = 2**16  # below this, setting up a product costs more than it saves


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`, from `[rows, width]` and `[columns, width]`."""
    if not inputs.is_cpu or inputs.ndim != 2 or not len(inputs) or weight.numel() < _LEAST_WEIGHTS:
        return F.linear(inputs, weight)
    if torch.is_autocast_enabled("cpu"):
        return F.linear(padded(inputs), weight)[: len(inputs)]
    single = inputs.dtype == weight.dtype == torch.float32
    dense = weight.is_contiguous() or weight.T.is_contiguous()  # other strides take a very slow path
    if single and dense and _onednn_is_faster():
        return _OneDNNProduct.apply(padded(inputs), weight)[: len(inputs)]
    return F.linear(inputs, weight)


def padded(rows: Tensor) -> Tensor:
    """With zeros appended up to one of a few lengths, at most an eighth longer.

    oneDNN compiles and keeps code for each shape, and the thousands that training meets would fill gigabytes.
    """
    multiple = max(8, 2 ** (len(rows).bit_length() - 4))
    missing = -len(rows) % multiple
    return F.pad(rows, (0, 0) * (rows.ndim - 1) + (0, missing)) if missing else rows


class Linear(nn.Linear):
    """A layer without bias that multiplies with `linear`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight)


@cache
def _onednn_is_faster() -> bool:
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and bool(cpu.get("avx512_f")) and "AMD" in cpu["cpu_name"]


class _OneDNNProduct(torch.autograd.Function):
    @staticmethod
    def forward(inputs: Tensor, weight: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight = context.needs_input_grad
        return (
            linear(gradient, weight.T) if for_inputs else None,
            linear(gradient.T, inputs.T) if for_weight else None,
        )
