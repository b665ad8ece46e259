"""Keeps what a frozen model computed, for work that asks the same queries again and again."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from torch import Tensor

_MOST_BYTES = 2**30

type Item = tuple[Tensor, ...]


class Memo:
    """Once full it keeps what it has: its users go round their queries, so the oldest is needed next."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Item] = {}
        self._bytes = 0

    def __call__(
        self, keys: Sequence[Hashable], compute: Callable[[np.ndarray], Iterable[Item]]
    ) -> list[Item]:
        """An item for each key. `compute` gives those that are missing, from their places among the keys."""
        missing = {key: place for place, key in enumerate(keys) if key not in self._items}
        new = dict(zip(missing, compute(np.array([*missing.values()])), strict=True)) if missing else {}
        if self._bytes < _MOST_BYTES:
            self._items |= new
            self._bytes += sum(part.nbytes for item in new.values() for part in item)
        return [new.get(key) or self._items[key] for key in keys]
