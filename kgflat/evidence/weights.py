"""Learned weights of edges, which depend on the relation that is asked."""

import math

import torch
from torch import Tensor, nn

from kgflat.evidence.edges import View
from kgflat.ragged import pick

RANK = 32  # the width of a query relation's vector
GAP_BUCKETS = 16  # on each side of a gap of zero


class LogWeights(nn.Module):
    """A low-rank table of log-weights: query relation by key by channel."""

    def __init__(self, keys: int, channels: int) -> None:
        super().__init__()
        self.factors = nn.Parameter(0.1 * torch.randn(keys, channels, RANK))
        self.bias = nn.Parameter(torch.zeros(keys, channels))

    def forward(self, asked: Tensor) -> Tensor:
        """From query relation vectors `[queries, rank]` to `[queries, keys, channels]`."""
        return torch.einsum("qr,kcr->qkc", asked, self.factors) + self.bias


class EdgeWeights(nn.Module):
    """Positive weights of an edge, from its relation and, on a temporal graph, its distance in time."""

    def __init__(self, relations: int, channels: int, temporal: bool) -> None:
        super().__init__()
        self.by_relation = LogWeights(relations, channels)
        # Shared by all relations, so that a rare one starts with what symmetry means for the others.
        self.same_and_inverse = nn.Parameter(torch.randn(2, channels))
        self.by_gap = LogWeights(2 * GAP_BUCKETS + 1, channels) if temporal else None
        if self.by_gap is not None:
            # Channels start out with memories from long to short.
            distance = torch.arange(-GAP_BUCKETS, GAP_BUCKETS + 1).abs()
            self.by_gap.bias.data = -torch.outer(distance, torch.linspace(0, 1.5, channels))

    def forward(self, view: View, asked: Tensor, query: Tensor, edge: Tensor) -> Tensor:
        """The weights `[edges, channels]` of the edges at these positions, each for its own query."""
        table = self.by_relation(asked)
        related = torch.stack([view.relation, view.relation ^ 1], dim=1)
        # A disguised relation must do without its own edges, like one that has none.
        bonus = torch.where(view.familiar[:, None, None], self.same_and_inverse, -30.0)
        table = table.index_put((view.queries[:, None], related), bonus, accumulate=True)
        weights = look_up(table, query, pick(view.edges.relation, edge))
        if self.by_gap is None:
            return weights
        gap = pick(view.edges.tick, edge) - pick(view.tick, query)
        # The buckets widen until they cover the graph's whole duration, so that seconds do as well as days.
        per_doubling = min(1.5, GAP_BUCKETS / math.log2(2 + view.edges.duration))
        bucket = (per_doubling * (1 + gap.abs()).log2()).long().clamp(1, GAP_BUCKETS)
        return weights * look_up(self.by_gap(asked), query, GAP_BUCKETS + gap.sign() * bucket)


def look_up(log_weights: Tensor, query: Tensor, key: Tensor) -> Tensor:
    # Softplus is an exponential below zero, and cannot overflow above it.
    return pick(nn.functional.softplus(log_weights).flatten(0, 1), query * log_weights.shape[1] + key)
