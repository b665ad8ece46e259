"""The two losses by which every editor is trained, whatever it changes."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kgeditor.hypernetwork.traces import Outputs, Trace
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.forks import Forks, log_totals
from kgflat.models.patch import Patch
from kgflat.pairs import pair_logits
from kgflat.ragged import pick

type Change = ExtraFFN | Patch

_GOOD_ENOUGH = 0.05  # a cross-entropy


class Losses:
    """Of one change. An extra FFN needs only the traces, and a patch runs the network again."""

    def __init__(self, change: Change, outputs: Outputs) -> None:
        self._change, self._outputs = change, outputs
        self._effects: Tensor | None = None

    def surprise(self, trace: Trace) -> Tensor:
        """The new answers' mean cross-entropy under the edited model."""
        _, log_probs = self._edited(trace, trace.forks)
        return -pick(log_probs, trace.wanted()).sum() / trace.queries

    def remainder(self, trace: Trace) -> Trace:
        """The forks at which the edited model still lacks the target, with its probabilities there."""
        _, log_probs = self._edited(trace, trace.forks)
        lacking = (-pick(log_probs, trace.wanted()) > _GOOD_ENOUGH).nonzero()[:, 0]
        forks = trace.forks._replace(log_probs=log_probs).take(lacking)
        return trace._replace(forks=forks, target=pick(trace.target, lacking))

    def divergence(self, trace: Trace) -> Tensor:
        """The KL divergence from the old choices to the new, summed over forks, for the mean query."""
        forks = trace.forks
        if isinstance(self._change, ExtraFFN):
            with torch.no_grad():  # a fork at which no unit is active is unchanged
                forks = forks.take(self._change.activations(forks.states).any(1).nonzero()[:, 0])
        totals, log_probs = self._edited(trace, forks)
        on_branches = forks.log_probs.exp() * (forks.log_probs - log_probs)
        return (on_branches.sum() + (forks.rest.exp() * totals).sum()) / trace.queries

    def _edited(self, trace: Trace, forks: Forks) -> tuple[Tensor, Tensor]:
        """The forks' `log_totals`, and their branches' new log-probabilities."""
        change, (model, vectors, rows), (fork, branch) = self._change, self._outputs, forks.branches()
        if isinstance(change, ExtraFFN):
            if self._effects is None and len(change.bias) < len(forks.states) and not change.is_wide:
                self._effects = change.effects(vectors)
            offsets = change.offsets(forks.states, vectors, fork, pick(rows, branch), self._effects)
        else:
            moved = trace.states_under(change, model) - forks.states
            offsets = pair_logits(moved, vectors, fork, pick(rows, branch))
        totals = log_totals(forks.log_probs, offsets, fork, forks.rest)
        return totals, forks.log_probs + offsets - pick(totals, fork)


def descend(
    start: Sequence[Tensor],
    as_change: Callable[[Sequence[Tensor]], Change],
    trace: Trace,
    outputs: Outputs,
    rates: Sequence[float],
    steps: int,
) -> Change:
    """Train copies of some tensors on the edits alone, by Adam, until the edits hold or the steps run out."""
    tensors = [tensor.detach().clone().requires_grad_() for tensor in start]
    groups = [{"params": [tensor], "lr": rate} for tensor, rate in zip(tensors, rates, strict=True)]
    optimizer = torch.optim.Adam(groups, fused=True)
    with torch.enable_grad():
        for _ in range(steps):
            loss = Losses(as_change(tensors), outputs).surprise(trace)
            if loss < min(_GOOD_ENOUGH, math.log(2) / trace.queries):  # so even the worst has over a half
                break
            loss.backward(inputs=tensors)
            optimizer.step()
            optimizer.zero_grad()
    return as_change([tensor.detach() for tensor in tensors])
