"""Batches of queries with their answers."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from kgflat.errors import KGFlatError, require_range
from kgflat.graph import Graph, GraphSource, load_graph
from kgflat.graph.options import ReadOptions
from kgflat.graph.queries import AnswerIndex, Examples, distinct, examples_of, sample, without
from kgflat.sizes import LARGE_ENTITIES

_VALIDATION_QUERIES = 1000
_USUAL_READING = ReadOptions()


def affordable_validation(seconds: float | None, entities: int = 1) -> int:
    """Two queries for each second of a time limit keep validation to about a tenth of it.

    On a large graph a query costs in proportion to the entities, so there are fewer.
    """
    queries = (_VALIDATION_QUERIES if seconds is None else 2 * seconds) * min(1, LARGE_ENTITIES / entities)
    return min(_VALIDATION_QUERIES, max(50, int(queries)))


class GraphData(pl.LightningDataModule):
    """A graph's training and validation queries."""

    def __init__(
        self,
        graph: str | None = None,
        batch_size: int = 16,
        max_answers: int = 32,
        validation_queries: int | None = None,
        read: ReadOptions = _USUAL_READING,
    ) -> None:
        """
        Args:
            graph: A benchmark's name, `world`, a folder or a file.
            batch_size: Queries in a training step, for each process.
            max_answers: How many of a query's answers share one pass; a query with more is repeated.
                1 trains fact by fact, as the paper does.
            validation_queries: The size of the validation sample. By default 1000, or fewer under a short
                time limit or on a large graph. With 0 the last model is kept.
            read: How to read and split the graph.
        """
        super().__init__()
        require_range(1, None, batch_size=batch_size, max_answers=max_answers)
        require_range(0, None, validation_queries=validation_queries)
        self.source: GraphSource | None = graph
        self.read = read
        self.batch_size, self.max_answers = batch_size, max_answers
        self.validation_queries = validation_queries
        self.seed = 0  # of the training order
        self.skipped_batches = 0  # at the start of the next epoch, which a resumed fit has had already

    @cached_property
    def graph(self) -> Graph:
        if self.source is None:
            raise KGFlatError("name a graph with --data.graph, for example --data.graph world")
        given = {
            name: value for name, value in vars(self.read).items() if value != getattr(_USUAL_READING, name)
        }
        return load_graph(self.source, **given)

    @cached_property
    def training(self) -> Examples:
        return Examples.group(examples_of(distinct(self.graph.train)), self.max_answers)

    @cached_property
    def validation(self) -> Examples:
        """A fixed sample of the validation facts that are in no other split."""
        graph = self.graph
        rows = examples_of(without(graph.valid, np.concatenate([graph.train, graph.test])), graph.directions)
        limit = _VALIDATION_QUERIES if self.validation_queries is None else self.validation_queries
        return Examples.group(sample(rows, limit, seed=0))

    @cached_property
    def true_answers(self) -> AnswerIndex:
        """What validation filters by. Test facts are left out, so they cannot sway the choice of model."""
        return AnswerIndex(np.concatenate([self.graph.train, self.graph.valid]), len(self.graph.entities))

    def train_dataloader(self) -> Iterable[Examples]:
        """Every process gets the same batches, and takes its share of each."""
        return _Epochs(self)

    def val_dataloader(self) -> Iterable[Examples]:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        queries: Any = range(len(self.validation.queries))
        size = module.validation_batch_size * self.trainer.world_size
        return DataLoader(queries, size, collate_fn=self.validation.take)

    def transfer_batch_to_device(
        self, batch: Examples, device: torch.device, dataloader_idx: int
    ) -> Examples:
        """A batch is a few small arrays, which the predictor moves itself."""
        return batch


class _Epochs:
    """The training queries, in an order that follows from the seed and the epoch's number alone."""

    def __init__(self, data: GraphData) -> None:
        self._data = data
        self._size = data.batch_size * (data.trainer.world_size if data.trainer else 1)

    def __len__(self) -> int:
        return len(range(0, len(self._data.training.queries), self._size))

    def __iter__(self) -> Iterator[Examples]:
        data = self._data
        epoch = data.trainer.current_epoch if data.trainer else 0
        order = np.random.default_rng([data.seed, epoch]).permutation(len(data.training.queries))
        first, data.skipped_batches = data.skipped_batches, 0
        for start in range(first * self._size, len(order), self._size):
            yield data.training.take(order[start : start + self._size])
