"""The extra FFN, which reads the last hidden state at a fork and whose output is added to the logits."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.matmul import linear
from kgflat.pairs import pair_logits


class ExtraFFN(NamedTuple):
    """Its tensors are an editor's to choose, and are no parameters of the model."""

    keys: Tensor  # [units, key width]
    bias: Tensor  # [units]
    values: Tensor  # [units, width]
    # With these, keys meet a state by their cosine in another space, and not by their product.
    centre: Tensor | None = None  # [width]
    projection: Tensor | None = None  # [key width, width]

    def __call__(self, states: Tensor) -> Tensor:
        """From states `[forks, width]` to the same shape."""
        return self.activations(states) @ self.values

    def activations(self, states: Tensor) -> Tensor:
        """`[forks, units]`."""
        return F.linear(self.read(states), self.keys, self.bias).relu()

    def read(self, states: Tensor) -> Tensor:
        """States in the keys' space."""
        if self.centre is None or self.projection is None:
            return states
        return F.normalize(F.linear(states - self.centre, self.projection))

    def effects(self, vectors: Tensor) -> Tensor:
        """Each unit's logits for output vectors `[outputs, width]`, as `[outputs, units]`."""
        # Second derivatives, which refining needs, exist only for torch's own product.
        return F.linear(vectors, self.values) if torch.is_grad_enabled() else linear(self.values, vectors).T

    def offsets(
        self, states: Tensor, vectors: Tensor, state: Tensor, output: Tensor, effects: Tensor | None = None
    ) -> Tensor:
        """For pairs of a state's index and an output vector's. `effects` pay with more states than units."""
        if effects is None:
            return pair_logits(self(states), vectors, state, output)
        return pair_logits(self.activations(states), effects, state, output)

    def joined(self, other: ExtraFFN) -> ExtraFFN:
        """With the units of another, whose keys lie in the same space."""
        keys, bias, values = map(torch.cat, zip(self[:3], other[:3], strict=True))
        return self._replace(keys=keys, bias=bias, values=values)

    @property
    def is_wide(self) -> bool:
        return self.values.shape[0] > self.values.shape[1]

    def tensors(self) -> dict[str, Tensor]:
        return {name: part.detach().contiguous() for name, part in self._asdict().items() if part is not None}

    def to(self, device: torch.device) -> ExtraFFN:
        return ExtraFFN(**{name: part.to(device) for name, part in self.tensors().items()})
