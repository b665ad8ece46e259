"""A change to the network itself, as the baseline editors make it.

The network runs with it and without it, and the difference between its two logits is the offset. For a model
that is only a network, that is the same as changing the network. Beside evidence, it keeps the change from
being scaled down with the network's weight.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kgflat.models.extra_ffn import ExtraFFN

_MARK = "runs_patched"


class Patch(NamedTuple):
    """The trained weights stay as they are."""

    weights: Mapping[str, Tensor] = {}  # that stand in for the network's parameters of these names
    adapters: Mapping[str, ExtraFFN] = {}  # by the name of the network's module to whose output each adds

    @contextmanager
    def on(self, network: nn.Module) -> Iterator[None]:
        """A context in which the network runs with this patch, differentiably."""
        with ExitStack() as undoing:
            undoing.callback(setattr, network, _MARK, is_patched(network))
            setattr(network, _MARK, True)
            for name, weight in self.weights.items():
                owner, _, attribute = name.rpartition(".")
                # Assigning to the attribute would refuse a tensor that is no leaf.
                parameters: dict[str, Any] = network.get_submodule(owner)._parameters
                undoing.callback(parameters.__setitem__, attribute, parameters[attribute])
                parameters[attribute] = weight
            for name, ffn in self.adapters.items():
                undoing.enter_context(network.get_submodule(name).register_forward_hook(partial(_adapt, ffn)))
            yield

    def is_within(self, module: str) -> bool:
        return all(name.startswith(f"{module}.") for name in (*self.weights, *self.adapters))

    def to(self, device: torch.device) -> Patch:
        weights = {name: weight.detach().to(device) for name, weight in self.weights.items()}
        return Patch(weights, {name: ffn.to(device) for name, ffn in self.adapters.items()})

    def tensors(self) -> dict[str, Tensor]:
        parts = (
            (f"{name}:{part}", tensor)
            for name, ffn in self.adapters.items()
            for part, tensor in ffn.tensors().items()
        )
        return {name: weight.contiguous() for name, weight in self.weights.items()} | dict(parts)

    @classmethod
    def of_tensors(cls, tensors: Mapping[str, Tensor]) -> Patch:
        """The inverse of `tensors`."""
        adapters: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if ":" in key:
                name, part = key.split(":")
                adapters.setdefault(name, {})[part] = tensor
        weights = {name: tensor for name, tensor in tensors.items() if ":" not in name}
        return cls(weights, {name: ExtraFFN(**parts) for name, parts in adapters.items()})


def is_patched(network: nn.Module) -> bool:
    return getattr(network, _MARK, False)


def _adapt(ffn: ExtraFFN, module: nn.Module, inputs: Any, states: Tensor) -> Tensor:
    # T5's states grow a thousandfold from layer to layer, so an adapter works on them at length one.
    length = states.detach().norm(dim=1, keepdim=True).clamp_min(1e-6)
    return states + length * ffn(states / length)
