"""Features of the candidates that paths from the query entity reach."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kgflat.evidence.edges import View
from kgflat.evidence.weights import EdgeWeights
from kgflat.ragged import pick, places, sum_by

# Edges followed for one query. They bound its cost, whatever the degrees in the graph.
HOP_BUDGETS = (8192, 1500, 400, 200)
PEER_BUDGETS = (256, 2000, 600)
CLOSEST_PEERS = 64


class Reached(NamedTuple):
    """Distinct (query, entity) pairs, sorted, with their features."""

    query: Tensor  # [pairs]
    entity: Tensor  # [pairs]
    features: Tensor  # [pairs, channels]


def merge(view: View, query: Tensor, entity: Tensor, messages: Tensor) -> Reached:
    """Sum the messages that arrive at one entity for one query."""
    entities = view.edges.entities
    keys, pair = torch.unique(query * entities + entity, return_inverse=True)
    return Reached(keys // entities, keys % entities, sum_by(messages, pair, len(keys)))


class Walks(nn.Module):
    """Weighted counts of the walks of each length from the query entity to a candidate."""

    channels = 8
    width = channels * len(HOP_BUDGETS)

    def __init__(self, relations: int, temporal: bool) -> None:
        super().__init__()
        self.hops = nn.ModuleList(EdgeWeights(relations, self.channels, temporal) for _ in HOP_BUDGETS)
        # A walk through a hub says less: it is divided by a learned power of the hub's degree.
        self.hub_penalty = nn.Parameter(torch.linspace(0.2, 0.8, self.channels).repeat(len(HOP_BUDGETS), 1))

    def forward(self, view: View, asked: Tensor) -> list[Reached]:
        reached = [Reached(view.queries, view.entity, asked.new_ones(len(view), self.channels))]
        for hop, (weights, budget) in enumerate(zip(self.hops, HOP_BUDGETS, strict=True)):
            query, entity, state = reached[-1]
            span = view.leaving(query, entity)
            if hop > 0:
                # Walks that return to the query entity would only repeat the shorter ones.
                span = span._replace(size=span.size * (entity != pick(view.entity, query)))
                state = 4 * state * span.size.clamp_min(1)[:, None] ** -self.hub_penalty[hop]
            run, edge = view.follow(span, budget)
            query = pick(query, run)
            messages = pick(state, run) * weights(view, asked, query, edge)
            arrived = merge(view, query, pick(view.edges.target, edge), messages)
            reached.append(arrived._replace(features=arrived.features.log1p()))
        return reached[1:]


class Peers(nn.Module):
    """How often a candidate answers the same relation for entities that resemble the query entity.

    Two entities resemble each other by the (relation, neighbour) pairs that they share; rare ones count more.
    """

    channels = 4
    width = 3 * channels

    def __init__(self, relations: int, temporal: bool) -> None:
        super().__init__()
        self.shared = EdgeWeights(relations, self.channels, temporal)
        self.answer = EdgeWeights(relations, self.channels, temporal)
        self.commonness_penalty = nn.Parameter(torch.linspace(0.1, 0.7, self.channels))

    def forward(self, view: View, asked: Tensor) -> list[Reached]:
        query, peer, similarity = self._resembling(view, asked)
        answers = view.along(query, peer, pick(view.relation, query))
        closest = self._closest(view, query, similarity[:, 0].detach(), answers.size > 0)
        query, similarity = pick(query, closest), pick(similarity, closest)[:, 1:]

        # Votes as shares of all peers, then with the closest stressed, then as they are.
        votes = torch.cat([similarity, similarity**3], dim=1)
        shares = votes / pick(sum_by(votes, query, len(view)) + 1e-9, query)
        votes = torch.cat([30 * shares, 30 * similarity], dim=1)
        run, edge = view.follow(answers.take(closest), PEER_BUDGETS[2])
        query = pick(query, run)
        messages = pick(votes, run) * self.answer(view, asked, query, edge).repeat(1, 3)
        arrived = merge(view, query, pick(view.edges.target, edge), messages)
        return [arrived._replace(features=arrived.features.log1p())]

    def _resembling(self, view: View, asked: Tensor) -> Reached:
        """Channel 0 is a fixed similarity, which chooses the peers; the learned ones follow."""
        edges = view.edges
        own = view.leaving(view.queries, view.entity)
        query, edge = view.follow(own, PEER_BUDGETS[0])
        holders = view.along(query, pick(edges.target, edge), pick(edges.relation, edge) ^ 1)
        commonness = holders.size[:, None].float()
        learned = self.shared(view, asked, query, edge) * commonness**-self.commonness_penalty
        weights = torch.cat([commonness**-0.4, learned], dim=1)
        run, edge = view.follow(holders, PEER_BUDGETS[1])
        query, peer, overlap = merge(view, pick(query, run), pick(edges.target, edge), pick(weights, run))
        norms = (pick(own.size, query) * view.leaving(query, peer).size).sqrt()
        return Reached(query, peer, overlap * ((peer != pick(view.entity, query)) / norms)[:, None])

    @staticmethod
    def _closest(view: View, query: Tensor, similarity: Tensor, has_answer: Tensor) -> Tensor:
        useful = (has_answer & (similarity > 0)).nonzero()[:, 0]
        query = pick(query, useful)
        # The bits of a positive float sort as it does, so one stable sort orders by query, then similarity.
        order = ((query << 32) - pick(similarity, useful).view(torch.int32)).argsort(stable=True)
        return pick(useful, order)[places(query, len(view)) < CLOSEST_PEERS]
