"""Features of the candidates that paths from the query entity reach."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kgflat.evidence.edges import View
from kgflat.evidence.weights import EdgeWeights
from kgflat.ragged import number, pick, strongest, sum_by

# Edges followed for one query. They bound its cost, whatever the degrees in the graph.
HOP_BUDGETS = (4096, 1500, 600, 300)
EDGES_PER_ENTITY = 12  # a round goes on from as many entities as its budget gives so many edges each
CONTEMPORARY_BUDGET = 1500
PEER_BUDGETS = (256, 2000, 600)
CLOSEST_PEERS = 64


class Reached(NamedTuple):
    """Distinct (query, entity) pairs, sorted, with their features."""

    query: Tensor  # [pairs]
    entity: Tensor  # [pairs]
    features: Tensor  # [pairs, channels]

    def logged(self) -> Reached:
        """With sums that grow with the degrees brought to a log scale."""
        return self._replace(features=self.features.log1p())


def merge(view: View, query: Tensor, entity: Tensor, messages: Tensor) -> Reached:
    """Sum the messages that arrive at one entity for one query."""
    entities = view.edges.entities
    keys, pair = number(query * entities + entity, len(view) * entities)
    return Reached(keys // entities, keys % entities, sum_by(messages, pair, len(keys)))


class Projection(nn.Module):
    """A linear layer over the features of several blocks, which are zero where a block lacks a pair."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = nn.Linear(inputs, outputs, bias=False)

    def forward(self, view: View, blocks: list[Reached], shift: Tensor) -> Reached:
        """All pairs that any block has. `shift` `[queries, outputs]` is added to each of a query's."""
        entities = view.edges.entities
        keys = [block.query * entities + block.entity for block in blocks]
        pairs, rows = number(torch.cat(keys), len(view) * entities)
        weights = self.layer.weight.split([block.features.shape[1] for block in blocks], dim=1)
        outputs = pick(shift, pairs // entities)
        for block, weight, row in zip(blocks, weights, rows.split([len(key) for key in keys]), strict=True):
            outputs.index_add_(0, row, block.features @ weight.T)
        return Reached(pairs // entities, pairs % entities, outputs)


class Walks(nn.Module):
    """Weighted counts of the walks of each length from some entities to a candidate.

    Each round goes on only from the entities that the walks so far weigh most.
    """

    def __init__(self, relations: int, temporal: bool, budgets: tuple[int, ...], channels: int = 8) -> None:
        super().__init__()
        self.channels = channels
        self.budgets, self.width = budgets, self.channels * len(budgets)
        self.hops = nn.ModuleList(EdgeWeights(relations, self.channels, temporal) for _ in budgets)
        # A walk through a hub says less: it is divided by a learned power of the hub's degree.
        self.hub_penalty = nn.Parameter(torch.linspace(0.2, 0.8, self.channels).repeat(len(budgets), 1))

    def forward(self, view: View, asked: Tensor, start: Reached | None = None) -> list[Reached]:
        """The walks begin at `start`, by default the query entity."""
        reached = [start or Reached(view.queries, view.entity, asked.new_ones(len(view), self.channels))]
        for hop, (weights, budget) in enumerate(zip(self.hops, self.budgets, strict=True)):
            query, entity, state = reached[-1]
            if hop > 0 or start is not None:
                degree = view.leaving(query, entity).size
                state = 4 * state * degree.clamp_min(1)[:, None] ** -self.hub_penalty[hop]
                # Walks that return to the query entity would only repeat the shorter ones.
                useful = (entity != pick(view.entity, query)) & (degree > 0)
                best = strongest(state.detach().sum(1), useful, query, len(view), budget // EDGES_PER_ENTITY)
                query, entity, state = (pick(field, best) for field in (query, entity, state))
            if view.edges.temporal:
                run, edge = view.follow_nearest(query, entity, budget)
            else:
                run, edge = view.follow(view.leaving(query, entity), budget)
            query = pick(query, run)
            messages = pick(state, run) * weights(view, asked, query, edge)
            arrived = merge(view, query, pick(view.edges.target, edge), messages)
            reached.append(arrived.logged())
        return reached[1:]


class Contemporaries(nn.Module):
    """How much a candidate takes part in whatever else happens at about the query's time."""

    width = 8

    def __init__(self, relations: int) -> None:
        super().__init__()
        self.weights = EdgeWeights(relations, self.width, temporal=True)

    def forward(self, view: View, asked: Tensor) -> list[Reached]:
        query, edge = view.follow_nearest(view.queries, None, CONTEMPORARY_BUDGET)
        arrived = merge(view, query, pick(view.edges.target, edge), self.weights(view, asked, query, edge))
        return [arrived.logged()]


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
        useful = (answers.size > 0) & pick(view.familiar, query) & (similarity[:, 0] > 0)
        closest = strongest(similarity[:, 0], useful, query, len(view), CLOSEST_PEERS)
        query, similarity = pick(query, closest), pick(similarity, closest)[:, 1:]

        # Votes as shares of all peers, then with the closest stressed, then as they are.
        votes = torch.cat([similarity, similarity**3], dim=1)
        shares = votes / pick(sum_by(votes, query, len(view)) + 1e-9, query)
        votes = torch.cat([30 * shares, 30 * similarity], dim=1)
        run, edge = view.follow(answers.take(closest), PEER_BUDGETS[2])
        query = pick(query, run)
        messages = pick(votes, run) * self.answer(view, asked, query, edge).repeat(1, 3)
        arrived = merge(view, query, pick(view.edges.target, edge), messages)
        return [arrived.logged()]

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
