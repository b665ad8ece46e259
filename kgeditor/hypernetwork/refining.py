"""A few optimiser steps on generated values, which meta-training differentiates through with higher."""

import higher
import torch
from torch import Tensor, nn

from kgeditor.hypernetwork.losses import Losses
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgflat.models.extra_ffn import ExtraFFN


class _Correction(nn.Module):
    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros_like(like))

    def forward(self) -> Tensor:
        return self.values


def refine(ffn: ExtraFFN, trace: Trace, outputs: Outputs, steps: int, rate: Tensor) -> ExtraFFN:
    """Descend on the edits' cross-entropy. At a `rate` of one, a step moves a target's logit by about one."""
    differentiable, correction = torch.is_grad_enabled(), _Correction(ffn.values)
    with torch.no_grad():
        # Forks that share units add up their steps.
        activation = torch.linalg.matrix_norm(ffn.activations(trace.forks.states), ord=2).square()
        scale = (activation * outputs.vectors.var(0).sum()).clamp_min(1e-12).rsqrt()
    optimizer = torch.optim.SGD(correction.parameters(), lr=1.0)
    loop = higher.innerloop_ctx(
        correction, optimizer, override={"lr": [rate]}, track_higher_grads=differentiable
    )
    with torch.enable_grad(), loop as (unrolled, descent):
        for _ in range(steps):
            current = ffn._replace(values=ffn.values + scale * unrolled())
            descent.step(trace.queries * Losses(current, outputs).surprise(trace))
    return ffn._replace(values=ffn.values + scale * unrolled())
