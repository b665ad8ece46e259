"""MEND (Mitchell and others, 2022): learns to transform the two factors of each token's rank-one gradient."""

import torch
from torch import Tensor, nn

from kgeditor.methods.gradients import GradientMethod
from kgflat.errors import require_range
from kgflat.models.editable import EditablePredictor


class Mend(GradientMethod, key="mend"):
    def __init__(self, model: EditablePredictor, layers: int = 2, rank: int = 256) -> None:
        """
        Args:
            layers: How many of the last layers have their FFN changed.
            rank: The width of the MLP that transforms a token's factors.
        """
        super().__init__(model, layers)
        require_range(1, None, rank=rank)
        self.transforms = nn.ModuleList()
        for width in map(sum, self.shapes.values()):
            last = nn.Linear(rank, width)
            for parameter in last.parameters():
                parameter.data.zero_()  # so it starts as gradient descent
            self.transforms.append(nn.Sequential(nn.Linear(width, rank), nn.ReLU(), last))

    def directions(self, texts: list[Tensor], factors: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        directions = []
        for transform, pair in zip(self.transforms, factors, strict=True):
            # Each is [tokens, 1].
            sizes = [part.square().mean(1, keepdim=True).sqrt().clamp_min(1e-12) for part in pair]
            both = torch.cat([part / size for part, size in zip(pair, sizes, strict=True)], dim=1)
            inputs, gradients = (both + transform(both)).split([part.shape[1] for part in pair], dim=1)
            directions.append(-(gradients * sizes[1]).T @ (inputs * sizes[0]))
        return directions
