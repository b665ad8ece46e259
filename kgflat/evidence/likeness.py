"""Features of the candidates whose text resembles the query entity's."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.evidence.columns import Columns
from kgflat.evidence.edges import Edges, View
from kgflat.evidence.paths import Projection, Reached, Walks, merge
from kgflat.evidence.weights import RANK, LogWeights, look_up
from kgflat.matmul import linear
from kgflat.ragged import pick, sum_by

WORD_BUDGETS = (48, 500)  # the query entity's words, and the entities that hold them
HOP_BUDGETS = (400, 200)
NEAREST = 48
WINDOW = 512  # on a large graph, the entities among which the nearest are sought
_COMMON = 100  # holders of a word
_TOWER_WIDTH = 512
_VECTORS_AT_ONCE = 2048


class Traits(NamedTuple):
    """What entities are like apart from their facts. No fact is in them, so there is nothing to hide."""

    words: Tensor  # [occurrences, 3]: entity, role and word; role 0 is in the name
    vectors: Tensor  # [entities, width], of length one or zero
    relation_vectors: Tensor  # [directed relations, width], in the same space
    order: Tensor | None = None  # [entities], on a large graph: like vectors lie close in it


class SharedWords(nn.Module):
    """Counts the words that two entities share, weighted by their roles on both sides and their rarity."""

    channels = 6
    width = channels + 2

    commonness: Tensor  # [nodes], like the next
    rarity: Tensor
    name_weight: Tensor  # [entities]

    def __init__(self, words: Tensor, entities: int) -> None:
        super().__init__()
        words = words.long()
        entity, role, word = words.numpy().T
        roles, nodes = int(role.max(initial=0)) + 1, entities + int(word.max(initial=0)) + 1
        # Words are further nodes of a graph whose relations are the roles.
        self.edges = Edges(np.stack([entity, role, entities + word, 0 * role], axis=1), nodes, roles)
        self.own, self.other = LogWeights(2 * roles, self.channels), LogWeights(2 * roles, self.channels)
        self.commonness_penalty = nn.Parameter(torch.linspace(0.1, 0.7, self.channels))
        holders = self.edges.source_offsets.diff().clamp_min(1)
        self.register_buffer("commonness", holders.float(), persistent=False)
        self.register_buffer("rarity", (1 + entities / holders).log().square(), persistent=False)
        named = words[words[:, 1] == 0]
        weight = sum_by(self.rarity[entities + named[:, 2]], named[:, 0], entities)
        self.register_buffer("name_weight", weight.clamp_min(1e-6), persistent=False)

    def forward(self, view: View, asked: Tensor) -> Reached:
        edges = self.edges
        text = View(edges, torch.stack([view.entity, 0 * view.relation, view.tick], dim=1))
        query, edge = text.follow(text.leaving(view.queries, view.entity), WORD_BUDGETS[0])
        word, role = pick(edges.target, edge), pick(edges.relation, edge)
        weights = (
            8
            * look_up(self.own(asked), query, role)
            * self.commonness[word, None] ** -self.commonness_penalty
        )
        holders = text.leaving(query, word)
        # A sample of a common word's holders would be noise, so only those with it in their name count.
        # They are the start of its run.
        named = text.along(query, word, torch.ones_like(word))
        size = torch.where(holders.size <= _COMMON, holders.size, named.size * (named.size <= _COMMON))
        run, edge = text.follow(holders._replace(size=size), WORD_BUDGETS[1])
        query, entity, other_role = pick(query, run), pick(edges.target, edge), pick(edges.relation, edge)
        rarity = pick(self.rarity, pick(word, run))
        covered = [  # how much of either entity's name the other's text holds
            rarity * (other_role == 1) / pick(self.name_weight, entity),
            rarity * (pick(role, run) == 0) / pick(self.name_weight, pick(view.entity, query)),
        ]
        messages = pick(weights, run) * look_up(self.other(asked), query, other_role)
        shared = merge(view, query, entity, torch.cat([messages, 4 * torch.stack(covered, dim=1)], dim=1))
        return shared.logged()


class Likeness(nn.Module):
    """Reaches candidates by shared words, by near vectors, and by walks that start from both."""

    vectors: Tensor
    relation_vectors: Tensor
    order: Tensor | None
    place: Tensor  # the inverse of `order`

    def __init__(self, traits: Traits, relations: int, temporal: bool) -> None:
        super().__init__()
        entities, width = traits.vectors.shape
        self.register_buffer("order", traits.order, persistent=False)
        if traits.order is not None:
            self.register_buffer("place", traits.order.argsort(), persistent=False)
        # Those of a large graph stay in half precision, which saves 0.8 GB for a million.
        vectors = traits.vectors.float() if traits.order is None else traits.vectors
        self.register_buffer("vectors", vectors, persistent=False)
        self.register_buffer("relation_vectors", traits.relation_vectors.float(), persistent=False)
        self.from_relation = nn.Linear(width, RANK)
        self.relation_gain = nn.Parameter(torch.ones(2, 1))  # for unfamiliar and familiar relations
        self.words = SharedWords(traits.words, entities)
        self.walks = Walks(relations, temporal, HOP_BUDGETS)
        self.seeds = Projection(SharedWords.width + 2, self.walks.channels)
        self.seeds_asked = nn.Linear(RANK, self.walks.channels)
        self.seeds.layer.weight.data.abs_()
        self.width = SharedWords.width + 2 + self.walks.width
        self.tower = nn.Linear(width, _TOWER_WIDTH)
        self.tower_asked = nn.Linear(RANK, _TOWER_WIDTH + width)
        self.wanted = nn.Linear(_TOWER_WIDTH, width)

    def freeze_tower(self) -> None:
        """Switch off the MLP that predicts the answer's vector, since it could learn answers by heart."""
        self.wanted.weight.requires_grad_(False).zero_()

    def asked(self, relation: Tensor) -> Tensor:
        """What the names of these directed relations say about them, `[queries, rank]`."""
        return self.from_relation(pick(self.relation_vectors, relation))

    def forward(self, view: View, asked: Tensor) -> tuple[list[Reached], Tensor | None]:
        """The candidates; and the cosines `[queries, entities]`, where finding them took those."""
        own, cosine = pick(self.vectors, view.entity).float(), None
        if self.order is None:
            cosine = linear(own, self.vectors)
            similarity, nearest = cosine.topk(min(NEAREST, cosine.shape[1]), dim=1)
        else:
            size = min(WINDOW, len(self.order))
            start = (pick(self.place, view.entity) - size // 2).clamp(0, len(self.order) - size)
            window = self.order[start[:, None] + torch.arange(size, device=own.device)]
            others = pick(self.vectors, window.flatten()).float().unflatten(0, window.shape)
            similarity, nearest = (others @ own[..., None])[..., 0].topk(min(NEAREST, size), dim=1)
            nearest = window.gather(1, nearest)
        closeness = (2 + torch.arange(nearest.shape[1], device=own.device)).rsqrt().expand_as(similarity)
        near = torch.stack([2 * closeness, 2 * similarity], dim=2).flatten(0, 1)
        query = view.queries.repeat_interleave(nearest.shape[1])
        alike = [self.words(view, asked), Reached(query, nearest.flatten(), near)]
        seeds = self.seeds(view, alike, self.seeds_asked(asked) - 3)
        similarity = self.cosines(view, seeds.query, seeds.entity, cosine)
        state = nn.functional.softplus(seeds.features + 2 * similarity[:, None])
        return [*alike, *self.walks(view, asked, seeds._replace(features=state))], cosine

    def cosines(self, view: View, query: Tensor, entity: Tensor, table: Tensor | None) -> Tensor:
        """Of each entity with its query's entity, given what `forward` returned. Queries are sorted."""
        if table is not None:
            return pick(table.flatten(), query * table.shape[1] + entity)
        own, parts = pick(self.vectors, view.entity).float(), query.bincount(minlength=len(view)).tolist()
        pairs = zip(entity.split(parts), own, strict=True)
        return torch.cat([pick(self.vectors, others).float() @ vector for others, vector in pairs])

    def suited(self, view: View, asked: Tensor, columns: Columns) -> Tensor:
        """Logits `[queries, columns]` for how well each entity's vector suits the query."""
        own = pick(self.vectors, view.entity).float()
        shift, kept = self.tower_asked(asked).split([_TOWER_WIDTH, own.shape[1]], dim=1)
        wanted = self.wanted((self.tower(4 * own) + shift).relu()) + 4 * (1 + kept) * own
        wanted = wanted + 4 * self.relation_gain[view.familiar.long()] * self.relation_vectors[view.relation]
        if self.order is None:
            return linear(wanted, columns.rows(self.vectors))
        parts = columns.rows(self.vectors).split(_VECTORS_AT_ONCE)
        # Parts of one size, since oneDNN keeps code for each shape.
        products = [linear(wanted, part.float()) for part in parts[:-1]]
        return torch.cat([*products, wanted @ parts[-1].float().T], dim=1)
