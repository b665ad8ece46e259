"""What KE and MEND share: both turn the edits' gradient into a change of the last FFNs' own matrices."""

import math
from abc import abstractmethod
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from kgeditor.hypernetwork.losses import Losses
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import last_sites
from kgeditor.methods.learned import LearnedMethod
from kgflat.models.editable import EditablePredictor
from kgflat.models.patch import Patch

_FIRST_STEP = 0.01  # of a weight's typical size
_USUAL_EDITS = 4
_STEP_SPEED = 10  # at the other parameters' rate, a step's size would hardly move


class GradientMethod(LearnedMethod):
    def __init__(self, model: EditablePredictor, layers: int) -> None:
        super().__init__(model)
        self.shapes = {
            name: (layer.out_features, layer.in_features)
            for site in last_sites(model, layers)
            for name, layer in model.network.get_submodule(site).named_modules(prefix=site)
            if isinstance(layer, nn.Linear)
        }
        self.log_steps = nn.Parameter(torch.zeros(len(self.shapes)))

    @abstractmethod
    def directions(self, texts: list[Tensor], factors: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        """For each matrix, where to move it, from its inputs and its outputs' gradients, `[tokens, width]`.

        Their product, the gradient, has been scaled so that its entries are about one.
        """

    def forward(self, texts: list[Tensor], trace: Trace, outputs: Outputs) -> Patch:
        network = outputs.model.network
        weights = {f"{name}.weight": network.get_parameter(f"{name}.weight").detach() for name in self.shapes}
        steps = (_STEP_SPEED * self.log_steps + math.log(_FIRST_STEP)).exp()
        # The edits' gradients are nearly orthogonal, so each keeps its share if the step grows by this root.
        steps = steps * math.sqrt(trace.queries / _USUAL_EDITS)
        moves = zip(
            weights.items(),
            steps,
            self.directions(texts, self._factors(weights, trace, outputs)),
            strict=True,
        )
        return Patch(
            {name: weight + step * weight.std() * direction for (name, weight), step, direction in moves}
        )

    def _factors(
        self, weights: dict[str, Tensor], trace: Trace, outputs: Outputs
    ) -> list[tuple[Tensor, Tensor]]:
        layers = [outputs.model.network.get_submodule(name) for name in self.shapes]
        seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        with torch.enable_grad(), ExitStack() as hooks:
            for layer in layers:
                hook = layer.register_forward_hook(
                    lambda own, read, wrote: seen.update({own: (read[0], wrote)})
                )
                hooks.enter_context(hook)
            patch = Patch({name: weight.detach().requires_grad_() for name, weight in weights.items()})
            loss = Losses(patch, outputs).surprise(trace)
        inputs, results = zip(*(seen[layer] for layer in layers), strict=True)
        return [
            (read.detach(), gradient / (gradient.T @ read.detach()).square().mean().sqrt().clamp_min(1e-20))
            for read, gradient in zip(inputs, torch.autograd.grad(loss, results), strict=True)
        ]
