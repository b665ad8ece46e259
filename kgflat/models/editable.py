"""What a backbone adds to the predictor interface so that it can be edited."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from kgflat.graph import Graph
from kgflat.graph.queries import Examples
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.forks import Forks
from kgflat.models.predictor import LinkPredictor
from kgflat.text import Wording

# An added entity's probability under any query, until an edit raises it, times the number of entities.
NEWCOMER_SHARE = 1e-3


class EditablePredictor(LinkPredictor):
    """A predictor whose logits take offsets from an extra FFN and from slots.

    `log_probs`, `top_k` and `ranks` must all add `self.ffn`'s offsets and those of `self.fired(queries)`.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.trained_graph = graph  # `graph` also has the entities and relations that edits added
        self.ffn: ExtraFFN | None = None
        self.rewordings: Mapping[int, Wording] = {}  # by entity: read instead of the graph's text

    @property
    @abstractmethod
    def paths(self) -> Tensor:
        """The branches that lead to each entity, `[entities, height]`, then -1."""

    @abstractmethod
    def forks(self, examples: Examples, with_states: bool) -> Forks:
        """The distinct forks of each query on the paths to its answers, with no offsets."""

    @abstractmethod
    def output_vectors(self) -> tuple[Tensor, Tensor]:
        """Vectors `[outputs, width]`, and each branch's row among them `[branches]`.

        A branch's offset is the product of its vector with the extra FFN's output.
        """

    @abstractmethod
    def wordings(self, entities: Sequence[int]) -> list[Wording]:
        """As much of these entities' own text as the network reads."""

    @abstractmethod
    def input_vectors(self, wordings: Sequence[Wording]) -> list[Tensor]:
        """The token embeddings that the network would read for each, `[tokens, width]`."""

    @abstractmethod
    def follow_graph(self) -> None:
        """Adapt to `self.graph`, which appends entities and relations to `self.trained_graph`, or none.

        The state dict must stay as it is. An added entity answers with `NEWCOMER_SHARE`, and is asked about
        by its text.
        """

    def fired(self, queries: np.ndarray) -> "Fired | None":
        """The slots that these queries select, if any."""
        return None

    @contextmanager
    def reworded(self, rewordings: Mapping[int, Wording]) -> Iterator[None]:
        """A context in which queries about these entities are read in other words."""
        usual, self.rewordings = self.rewordings, rewordings
        try:
            yield
        finally:
            self.rewordings = usual


from typing import NamedTuple  # noqa: E402


class Fired(NamedTuple):
    """Offsets on single branches. Every field is `[slots]`, and no (query, branch) is repeated."""

    query: Tensor
    branch: Tensor
    offset: Tensor
