"""How to search."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from kgflat.errors import KGFlatError

Method: TypeAlias = Literal["exact", "beam", "sample"]


@dataclass(frozen=True)
class Search:
    """How a seq2seq model finds its answers.

    Args:
        method: `exact` never misses an answer. `beam` and `sample` are the paper's.
        beams: The number of beams or samples.
        length_penalty: Beams and samples are ordered by log-probability over length to this power:
            1 is the paper's mean per token, and 0 the sum.
        constrained: Whether beams and samples must spell an entity. Otherwise they write freely,
            and what names no entity is dropped.
    """

    method: Method = "exact"
    beams: int = 40
    length_penalty: float = 0.0
    constrained: bool = True

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise KGFlatError(f"unknown search {self.method!r}; choose from {', '.join(get_args(Method))}")
        if self.beams < 1:
            raise KGFlatError(f"beams must be at least 1, not {self.beams}")
        if self.method == "exact" and not self.constrained:
            raise KGFlatError("exact search is always constrained; choose the search beam or sample")
