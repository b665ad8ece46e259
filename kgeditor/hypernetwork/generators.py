"""From the edits' conditions and gradients to the extra FFN: as published, and with anchored units."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgeditor.hypernetwork.losses import Change, Losses
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.patch import Patch
from kgflat.ragged import pick

_RIDGE = 1e-3  # of the mean variance, added to each before whitening
_FIRST_THRESHOLD = 0.5
_ADAPTER_SCALES = (1.0, 30.0)  # it reads states of length one, and a small share of that moves the logits far
_MARGIN = 6.0  # by which the target's log-odds first end above zero


class Generator(nn.Module, ABC):
    @abstractmethod
    def calibrate(self, states: Tensor, vectors: Tensor) -> None:
        """Adapt to the scale of a backbone's states `[forks, width]` and output vectors, before training."""

    @abstractmethod
    def forward(self, conditions: Tensor, trace: Trace, outputs: Outputs) -> Change:
        """For edits with these conditions `[edits, condition width]`."""


class MatrixChange(nn.Module):
    """KGEditor's change to one matrix: sigmoid(gate) * (A * gradient + B), with A and B of rank one."""

    def __init__(self, condition: int, rows: int, columns: int) -> None:
        super().__init__()
        self._sizes = [rows, rows, columns, columns, 1]
        self.mlp = nn.Sequential(
            nn.Linear(condition, condition), nn.Tanh(), nn.Linear(condition, sum(self._sizes))
        )

    def start_as_descent(self) -> MatrixChange:
        """Untrained, it then steps down the gradient, and not in a random direction."""
        weight, bias = (parameter.data for parameter in self.mlp[-1].parameters())
        weight *= 0.1
        bias.zero_().split(self._sizes)[2].fill_(-2)
        return self

    def forward(self, condition: Tensor, gradient: Tensor) -> Tensor:
        row_a, row_b, column_a, column_b, gate = self.mlp(condition).split(self._sizes)
        a, b = row_a.softmax(0).outer(column_a), row_b.softmax(0).outer(column_b)
        return gate.sigmoid() * (a * gradient + b)


class Published(Generator):
    """One FFN of fixed width, whose two matrices change by the edits' mean condition and gradient."""

    scales: Tensor  # of states and of output vectors; the matrices are held as if both were of length one

    def __init__(self, width: int, condition: int, units: int, site: str | None) -> None:
        """The FFN adds to the output of the network's module `site`, or else follows the last layer."""
        super().__init__()
        self._site = site
        self.keys = nn.Parameter(torch.randn(units, width))
        self.bias = nn.Parameter(torch.zeros(units))
        self.values = nn.Parameter(0.02 * torch.randn(units, width))
        self.key_change, self.value_change = (MatrixChange(condition, units, width) for _ in range(2))
        self.register_buffer("scales", torch.ones(2))

    def calibrate(self, states: Tensor, vectors: Tensor) -> None:
        lengths = [states.norm(dim=1).mean(), vectors.norm(dim=1).mean()]
        self.scales = states.new_tensor(lengths if self._site is None else _ADAPTER_SCALES)

    def forward(self, conditions: Tensor, trace: Trace, outputs: Outputs) -> Change:
        with torch.enable_grad():
            matrices = [matrix.detach().requires_grad_() for matrix in (self.keys, self.values)]
            loss = trace.queries * Losses(self._ffn(*matrices), outputs).surprise(trace)
            for_keys, for_values = torch.autograd.grad(loss, matrices)
        condition = conditions.mean(0)
        # Each softmax spreads a weight of one over all units, which this scale gives back.
        scale = len(self.bias)
        return self._ffn(
            self.keys + scale * self.key_change(condition, for_keys),
            self.values + scale * self.value_change(condition, for_values),
        )

    def _ffn(self, keys: Tensor, values: Tensor) -> Change:
        ffn = ExtraFFN(keys / self.scales[0], self.bias, values / self.scales[1])
        return ffn if self._site is None else Patch(adapters={self._site: ffn})


class Anchored(Generator):
    """One unit for each fork on a new answer's path.

    Its key is the fork's own state in a learned space, so it is silent on most other queries. Its value is
    the fork's gradient, through a learned preconditioner. The condition sets its threshold and its strength.
    """

    centre: Tensor  # [width]
    whitening: Tensor  # [width, width], of the states
    output_whitening: Tensor  # the same for the output vectors

    def __init__(self, width: int, condition: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("output_whitening", torch.eye(width))
        self.projection, self.preconditioner = nn.Parameter(torch.eye(width)), nn.Parameter(torch.eye(width))
        self.dials = nn.Sequential(nn.Linear(condition + 3, 64), nn.Tanh(), nn.Linear(64, 2))
        for parameter in self.dials[-1].parameters():
            parameter.data.zero_()

    def calibrate(self, states: Tensor, vectors: Tensor) -> None:
        self.centre, self.whitening = states.mean(0), _whitening(states)
        self.output_whitening = _whitening(vectors)

    def forward(self, conditions: Tensor, trace: Trace, outputs: Outputs) -> ExtraFFN:
        forks = trace.forks
        # Minus the gradient of a fork's cross-entropy is this, times the probability of its other branches.
        ascent = pick(outputs.vectors, pick(outputs.rows, trace.target)) - trace.rival_vectors(outputs)
        ascent = ascent @ self.output_whitening  # [forks, width]
        squared_length = ascent.square().sum(1, keepdim=True).clamp_min(1e-6)
        direction = F.linear(ascent, self.preconditioner) / squared_length
        gap = -pick(forks.log_probs, trace.wanted())
        about = torch.stack([gap / 10, forks.size.log() / 5, ascent.square().mean(1).sqrt()], dim=1)
        narrowing, strength = self.dials(torch.cat([pick(conditions, forks.query), about], dim=1)).T
        threshold = (narrowing + torch.tensor(_FIRST_THRESHOLD).logit()).sigmoid().clamp_max(0.999)
        gain = strength.exp() * (gap + _MARGIN) / (1 - threshold)
        values = direction @ self.output_whitening * gain[:, None]
        ffn = ExtraFFN(forks.states, -threshold, values, self.centre, self.projection @ self.whitening)
        return ffn._replace(keys=ffn.read(forks.states))


def _whitening(rows: Tensor) -> Tensor:
    """The symmetric matrix that gives these rows the same variance in every direction."""
    variances, axes = torch.linalg.eigh(rows.double().T.cov(correction=0))
    return (axes * (variances + _RIDGE * variances.mean() + 1e-12).rsqrt() @ axes.T).float()
