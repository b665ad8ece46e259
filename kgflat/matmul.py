"""Single-precision matrix products at the processor's full speed.

torch hands them to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, also in torch, uses it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEAST_WEIGHTS = 2**16  # below this, setting up a product costs more than it saves


class Packed:
    """A weight that will not change, in oneDNN's own layout. Each form is made when it is first needed."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    @cached_property
    def layout(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.detach().contiguous(), 64)

    @cached_property
    def transposed(self) -> "Packed":
        return Packed(self.weight.detach().T)


def linear(inputs: Tensor, weight: Tensor, packed: Packed | None = None) -> Tensor:
    """`inputs @ weight.T`, from `[rows, width]` and `[columns, width]`."""
    if not inputs.is_cpu or inputs.ndim != 2 or not len(inputs) or weight.numel() < _LEAST_WEIGHTS:
        return F.linear(inputs, weight)
    if torch.is_autocast_enabled("cpu"):
        return F.linear(padded(inputs), weight)[: len(inputs)]
    if not (inputs.dtype == torch.float32 and _suits_onednn(weight)):
        return F.linear(inputs, weight)
    differentiated = torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)
    product = _OneDNNProduct.apply if differentiated else _product
    return product(padded(inputs), weight, packed)[: len(inputs)]


def padded(rows: Tensor) -> Tensor:
    """With zeros appended up to one of a few lengths, at most an eighth longer.

    oneDNN compiles and keeps code for each shape, and the thousands that training meets would fill gigabytes.
    """
    multiple = max(8, 2 ** (len(rows).bit_length() - 4))
    missing = -len(rows) % multiple
    return F.pad(rows, (0, 0) * (rows.ndim - 1) + (0, missing)) if missing else rows


class Linear(nn.Linear):
    """A layer that multiplies with `linear`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.packed: Packed | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        # A patch may have put another weight in the packed one's place.
        packed = self.packed if self.packed and self.packed.weight is self.weight else None
        product = linear(inputs, self.weight, packed)
        return product if self.bias is None else product + self.bias.to(product.dtype)


@contextmanager
def packing(network: nn.Module) -> Iterator[None]:
    """A context in which no weight of this network may change, and products with few rows are faster.

    oneDNN otherwise lays a weight out again for each product, which takes as long as sixteen rows do.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, Linear) and not layer.packed]
    try:
        for layer in layers:
            layer.packed = Packed(layer.weight)
        yield
    finally:
        for layer in layers:
            layer.packed = None


def _suits_onednn(weight: Tensor) -> bool:
    dense = weight.is_contiguous() or weight.T.is_contiguous()  # other strides take a very slow path
    return weight.is_cpu and weight.dtype == torch.float32 and dense and _onednn_is_faster()


@cache
def _onednn_is_faster() -> bool:
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and bool(cpu.get("avx512_f")) and "AMD" in cpu["cpu_name"]


def _product(inputs: Tensor, weight: Tensor, packed: Packed | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(
        inputs, packed.layout if packed else weight, None, "none", [], ""
    )


class _OneDNNProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, packed: Packed | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.packed = packed
        return _product(inputs, weight, packed)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (inputs, weight), packed = context.saved_tensors, context.packed
        for_inputs, for_weight, _ = context.needs_input_grad
        return (
            linear(gradient, weight.T, packed and packed.transposed) if for_inputs else None,
            linear(gradient.T, inputs.T) if for_weight else None,
            None,
        )
