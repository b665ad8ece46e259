"""The entities for which a batch of queries gets logits."""

import torch
from torch import Tensor

from kgflat.ragged import pick

SAMPLED = 4096


class Columns:
    """All entities; or, to train on a large graph, some chosen ones and a sample that stands for the rest."""

    def __init__(self, count: int, chosen: list[Tensor] | None = None) -> None:
        self.entities: Tensor | None = None  # [columns], sorted; None for all
        self._count = count
        if chosen is not None:
            taken = chosen[0].new_zeros(count, dtype=torch.bool).index_fill_(0, torch.cat(chosen), True)
            others, drawn = count - int(taken.sum()), torch.randint(count, (SAMPLED,), device=taken.device)
            drawn = drawn[~taken[drawn]].unique()
            self.entities = entities = taken.index_fill_(0, drawn, True).nonzero()[:, 0]
            self._count = len(entities)
            self._column = torch.full_like(taken, -1, dtype=torch.int32)
            self._column[entities] = torch.arange(len(entities), dtype=torch.int32, device=taken.device)
            # For how many entities each column stands.
            self._weights = torch.ones(len(entities), device=taken.device)
            self._weights[self.of(drawn)] = others / max(1, len(drawn))

    def __len__(self) -> int:
        return self._count

    def of(self, entity: Tensor) -> Tensor:
        """Each entity's column, or -1 if it has none."""
        return entity if self.entities is None else self._column[entity].long()

    def cells(self, query: Tensor, entity: Tensor) -> tuple[Tensor, Tensor]:
        """The row and column of those pairs that have one."""
        column = self.of(entity)
        return query[column >= 0], column[column >= 0]

    def mean(self, values: Tensor) -> Tensor:
        """From `[queries, columns]`, an estimate of each query's mean over all entities."""
        return values.mean(1) if self.entities is None else values @ self._weights / len(self._column)

    def weighted(self, logits: Tensor) -> Tensor:
        """Raise logits `[queries, columns]` in place, so that a softmax's total is that over all entities."""
        return logits if self.entities is None else logits.add_(self._weights.log())

    def rows(self, table: Tensor) -> Tensor:
        """From `[entities, ...]` to `[columns, ...]`."""
        return table if self.entities is None else pick(table, self.entities)
