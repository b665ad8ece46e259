"""How to search."""

from dataclasses import dataclass
from typing import Literal, get_args

from kgflat.errors import KGFlatError, require_range
from kgflat.sizes import is_large

type Method = Literal["exact", "beam", "sample"]

NODES_PER_RESULT = 10  # generous: what exact search opens for each entity that it must find
_LARGE_GRAPH_NODES = 4000


@dataclass(frozen=True)
class Search:
    """How a seq2seq model finds its answers.

    Args:
        method: `exact` misses no answer within its node budget. `beam` and `sample` are the paper's.
        beams: The number of beams or samples.
        length_penalty: Beams and samples are ordered by log-probability over length to this power:
            1 is the paper's mean per token, and 0 the sum.
        constrained: Whether beams and samples must spell an entity. Otherwise they write freely,
            and what names no entity is dropped.
        node_budget: How many trie nodes exact search may open for one query. A result that needed more says
            that it is not exact. By default no limit up to 80,000 entities; beyond, 4,000 or ten for each
            result wanted.
    """

    method: Method = "exact"
    beams: int = 40
    length_penalty: float = 0.0
    constrained: bool = True
    node_budget: int | None = None

    def __post_init__(self) -> None:
        if self.method not in (methods := get_args(Method.__value__)):
            raise KGFlatError(f"unknown search {self.method!r}; choose from {', '.join(methods)}")
        if self.beams < 1:
            raise KGFlatError(f"beams must be at least 1, not {self.beams}")
        require_range(1, None, node_budget=self.node_budget)
        if self.method == "exact" and not self.constrained:
            raise KGFlatError("exact search is always constrained; choose the search beam or sample")

    def budget(self, entities: int, results: int | None) -> int | None:
        """The node budget that holds when so many results are wanted (None for all)."""
        if self.node_budget is not None or not is_large(entities):
            return self.node_budget
        return max(_LARGE_GRAPH_NODES, NODES_PER_RESULT * (results or 0))
