"""Matrix products at the processor's full speed.

torch hands single-precision ones to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, also in
torch, uses it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.precision import Precision

_LEAST_WEIGHTS = 2**16  # below this, setting up a product costs more than it saves
_USUAL_ROWS = 64  # for which oneDNN lays a weight out
_INT8_RANGE, _INT8_ZERO = 127, 128


class Packed:
    """A weight that will not change, in oneDNN's own layout. Each form is made when it is first needed."""

    def __init__(self, weight: Tensor, precision: Precision = "fp32") -> None:
        self.weight, self.precision = weight, precision

    @cached_property
    def layout(self) -> Tensor:
        weight = self.weight.detach().to(torch.float32 if self.precision == "fp32" else torch.bfloat16)
        if not weight.is_cpu:
            return weight
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)

    @cached_property
    def transposed(self) -> Packed:
        return Packed(self.weight.detach().T)

    @cached_property
    def quantised(self) -> tuple[Tensor, Tensor, Tensor]:
        """The layout of its integers, and each row's scale and zero point."""
        integers, scale = _quantise(self.weight.detach())
        layout = torch.ops.onednn.qlinear_prepack(integers, [_USUAL_ROWS, integers.shape[1]])
        return layout, scale.flatten(), torch.zeros(len(scale), dtype=torch.long)

    def rounded_product(self, inputs: Tensor) -> Tensor:
        if self.precision == "bf16":
            inputs = inputs.bfloat16()
            return _product(inputs, self.weight, self) if inputs.is_cpu else F.linear(inputs, self.layout)
        integers, scale = _quantise(inputs.float())
        # oneDNN is fast only with unsigned inputs. Flipping the sign bit adds 128.
        unsigned = integers.view(torch.uint8).bitwise_xor_(_INT8_ZERO)
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, _INT8_ZERO, *self.quantised, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scale)


# By the weight's identity, so another that a patch puts in its place is multiplied as usual.
_PACKED: ContextVar[Mapping[int, Packed]] = ContextVar("packed", default=MappingProxyType({}))


@contextmanager
def packing(network: nn.Module, precision: Precision | None = None) -> Iterator[None]:
    """A context in which no weight of this network may change, and `linear` is faster with them.

    oneDNN otherwise lays a weight out again for each product, which takes as long as sixteen rows do.
    The precision is by default that of an enclosing context, or else fp32.
    """
    packed = dict(_PACKED.get())
    for weight in (weight for weight in network.parameters() if weight.ndim == 2):
        if id(weight) not in packed or precision not in (None, packed[id(weight)].precision):
            packed[id(weight)] = Packed(weight, precision or "fp32")
    token = _PACKED.set(packed)
    try:
        yield
    finally:
        _PACKED.reset(token)


def precision_of(network: nn.Module) -> Precision:
    """The one that `packing` has given it."""
    packed = _PACKED.get()
    own = (packed[id(weight)].precision for weight in network.parameters() if id(weight) in packed)
    return next(own, "fp32") if packed else "fp32"


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`, from `[rows, width]` and `[columns, width]`."""
    return _linear(inputs, weight, _PACKED.get().get(id(weight)))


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

    def forward(self, inputs: Tensor) -> Tensor:
        product = linear(inputs, self.weight)
        return product if self.bias is None else product + self.bias.to(product.dtype)


def _linear(inputs: Tensor, weight: Tensor, packed: Packed | None) -> Tensor:
    if inputs.ndim != 2 or not len(inputs):
        return F.linear(inputs, weight)
    if packed is not None and packed.precision != "fp32" and not torch.is_grad_enabled():
        return _unpadded(packed.rounded_product(padded(inputs) if inputs.is_cpu else inputs), inputs)
    large = inputs.is_cpu and weight.numel() >= _LEAST_WEIGHTS
    if torch.is_autocast_enabled(inputs.device.type):
        return _unpadded(F.linear(padded(inputs) if large else inputs, weight), inputs)
    inputs = inputs.to(weight.dtype)  # a rounded product may have come before
    if not (large and _suits_onednn(weight)):
        return F.linear(inputs, weight)
    packed = packed if packed is None or packed.precision == "fp32" else None
    differentiated = torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)
    product = _OneDNNProduct.apply if differentiated else _product
    return _unpadded(product(padded(inputs), weight, packed), inputs)


def _unpadded(product: Tensor, inputs: Tensor) -> Tensor:
    # Even a slice of all rows would copy its gradient.
    return product if len(product) == len(inputs) else product[: len(inputs)]


def _quantise(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and a scale for each row, `[rows, 1]`, so that a large row does not coarsen the others."""
    scale = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True)).clamp_min_(1e-20) / _INT8_RANGE
    return (rows * scale.reciprocal()).round_().to(torch.int8), scale


def _suits_onednn(weight: Tensor) -> bool:
    dense = weight.is_contiguous() or weight.T.is_contiguous()  # other strides take a very slow path
    return weight.dtype == torch.float32 and dense and _onednn_is_faster()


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
            _linear(gradient, weight.T, packed and packed.transposed) if for_inputs else None,
            _linear(gradient.T, inputs.T, None) if for_weight else None,
            None,
        )
