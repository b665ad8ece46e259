"""A small ComplEx model (Trouillon and others, 2016), which sees regularities that no few paths show."""

import math

import torch
from torch import Tensor, nn

from kgflat.matmul import linear
from kgflat.ragged import pick
from kgflat.sizes import is_large

WIDTH = 256
NEGATIVES = 1024
_PENALTY = 0.05


class Embedding(nn.Module):
    """Learns the training facts by heart, so it can say nothing fair about a hidden one."""

    def __init__(self, entities: int, relations: int) -> None:
        super().__init__()
        self.entities = nn.Parameter(0.01 * torch.randn(entities, WIDTH))
        self.relations = nn.Parameter(0.01 * torch.randn(relations, WIDTH))
        self.sparse = is_large(entities)  # whether the entities' gradient is

    def forward(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Logits `[queries, entities]`."""
        return linear(_times(pick(self.entities, entity), pick(self.relations, relation)), self.entities)

    def loss(self, queries: Tensor, answers: Tensor) -> Tensor:
        """Cross-entropy against sampled entities, with the N3 penalty of Lacroix and others (2018)."""
        if self.sparse:
            rivals = torch.randint(len(self.entities), (NEGATIVES,), device=answers.device)
        else:
            rivals = torch.randperm(len(self.entities), device=answers.device)[:NEGATIVES]
        used = torch.cat([queries[:, 0], answers, rivals])
        rows = (
            nn.functional.embedding(used, self.entities, sparse=True)
            if self.sparse
            else pick(self.entities, used)
        )
        known, answer, rival = rows.split([len(answers), len(answers), len(rivals)])
        relation = pick(self.relations, queries[:, 1])
        wanted = _times(known, relation)
        right = (wanted * answer).sum(1)
        wrong = (wanted @ rival.T).masked_fill_(rivals == answers[:, None], -1e4).logsumexp(1).float()
        # Each rival stands for so many entities.
        wrong = wrong + math.log(len(self.entities) / len(rivals))
        penalty = sum(_cubed_moduli(factor) for factor in (known, relation, answer))
        return nn.functional.softplus(wrong - right).mean() + _PENALTY * penalty / len(answers)


def _times(left: Tensor, right: Tensor) -> Tensor:
    """The product of complex vectors, each held as its real parts and then its imaginary ones."""
    (a, b), (c, d) = left.chunk(2, dim=1), right.chunk(2, dim=1)
    return torch.cat([a * c - b * d, a * d + b * c], dim=1)


def _cubed_moduli(vectors: Tensor) -> Tensor:
    real, imaginary = vectors.square().chunk(2, dim=1)
    squared = real + imaginary
    # The same gradient as the cube's, without the backward pass of a root.
    return 1.5 * (squared * squared.detach().sqrt()).sum()
