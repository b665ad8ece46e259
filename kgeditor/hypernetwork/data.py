"""Meta-training's batches: a few edits, and queries that they must leave alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from kgeditor.hypernetwork.condition import edit_texts
from kgeditor.hypernetwork.traces import Trace
from kgeditor.nearby import for_training, touched_queries
from kgeditor.rewording import TRAINING_KINDS, reword
from kgflat.errors import KGFlatError, require_range
from kgflat.graph import EditSet
from kgflat.graph.queries import among, sample
from kgflat.models.editable import EditablePredictor

_TRACED_AT_ONCE = 64


class Lesson(NamedTuple):
    texts: list[Tensor]
    edits: Trace  # from which the change is generated
    asked: list[Trace]  # on which it is judged: the same edits, and any rewordings of them
    locality: Trace


class _Tracer:
    """Traces some of a fixed list of rows. With the cache, the frozen model runs once for each row."""

    def __init__(self, trace: Callable[[np.ndarray], Trace], rows: np.ndarray, cache: tqdm | None) -> None:
        """`cache` is the bar that shows its filling."""
        self._trace, self._rows, self._cache = trace, rows, None
        if cache is not None and len(rows):
            parts = []
            for start in range(0, len(rows), _TRACED_AT_ONCE):
                parts.append(trace(rows[start : start + _TRACED_AT_ONCE]))
                cache.update(parts[-1].queries)
            self._cache = Trace.join(parts)

    def __call__(self, index: np.ndarray) -> Trace:
        return self._trace(self._rows[index]) if self._cache is None else self._cache.take(index)


class EditData(pl.LightningDataModule):
    """The training edits and training locality queries of a run's edit set."""

    def __init__(
        self,
        edits_per_step: int = 4,
        locality_per_step: int = 8,
        edits: int | None = 500,
        locality: int | None = 500,
        near: bool = True,
        rewordings: bool = True,
        cache: bool = True,
    ) -> None:
        """
        Args:
            edits_per_step: How many edits are made at once.
            locality_per_step: How many unrelated queries are checked against them.
            edits: How many of the training edits are used, or null for all. Caching them takes the time.
            locality: The same for the locality queries.
            near: Whether each edit is also checked against a query with its entity and one with its relation.
            rewordings: Whether each edit is also asked in other words.
            cache: Whether the frozen model's activations are computed once, and not at every step.
        """
        super().__init__()
        require_range(1, None, edits_per_step=edits_per_step, locality_per_step=locality_per_step)
        require_range(1, None, edits=edits, locality=locality)
        self.edits_per_step, self.locality_per_step = edits_per_step, locality_per_step
        self.edit_limit, self.locality_limit = edits, locality
        self.near, self.rewordings, self.cache = near, rewordings, cache

    def prepare(self, model: EditablePredictor, edit_set: EditSet, seed: int, progress: bool) -> None:
        self._seed, self._model, random = seed, model, np.random.default_rng(seed)
        # A held-out edit is also asked from its other end, which may be a training edit's query.
        held_out = touched_queries(np.concatenate([edit_set.valid, edit_set.test]))
        edits = edit_set.train[~among(edit_set.train[:, :3], held_out)]
        edits = self._rows = sample(edits, self.edit_limit, seed)
        locality = sample(edit_set.train_locality, self.locality_limit, seed)
        if not len(edits) or not len(locality):
            raise KGFlatError(f"{edit_set.label} has no training edits or no training locality queries")
        self._unrelated = len(locality)
        self._near = np.empty((len(edits), 0), dtype=np.int64)  # [edits, any]: places in `locality`, or -1
        if self.near:
            around = for_training(edit_set)
            near = np.stack(
                [around.sharing_entity(edits, random), around.sharing_relation(edits, random)], axis=1
            )
            exists = near[..., 0] >= 0
            self._near = np.where(exists, len(locality) + exists.cumsum().reshape(exists.shape) - 1, -1)
            locality = np.concatenate([locality, near[exists]])
        found = reword(model, edits[:, 0].tolist(), TRAINING_KINDS, random) if self.rewordings else {}
        is_reworded = np.isin(edits[:, 0], list(found))
        self._reworded = np.where(is_reworded, is_reworded.cumsum() - 1, -1)  # [edits]

        def trace_reworded(rows: np.ndarray) -> Trace:
            with model.reworded({entity: found[entity][1] for entity in rows[:, 0].tolist()}):
                return Trace.of_edits(model, rows)

        total = len(edits) + len(locality) + int(is_reworded.sum())
        with tqdm(desc="Caching", total=total, unit=" queries", disable=not (progress and self.cache)) as bar:
            cache = bar if self.cache else None
            self._trace_edits = _Tracer(lambda rows: Trace.of_edits(model, rows), edits, cache)
            self._trace_reworded = _Tracer(trace_reworded, edits[is_reworded], cache)
            self._trace_locality = _Tracer(lambda rows: Trace.of_locality(model, rows), locality, cache)

    def sample_states(self, queries: int = 500) -> Tensor:
        """States `[forks, width]` like those that the extra FFN will read."""
        counts = {self._trace_edits: len(self._rows), self._trace_locality: self._unrelated}
        parts = [
            trace(index).forks.states
            for trace, count in counts.items()
            for index in np.array_split(
                sample(np.arange(count), queries, seed=0), -(-min(count, queries) // _TRACED_AT_ONCE)
            )
        ]
        return torch.cat(parts)

    def lesson(self, edits: np.ndarray, locality: np.ndarray) -> Lesson:
        """For these places among the edits and the unrelated queries."""
        asked = [made := self._trace_edits(edits)]
        if len(reworded := self._reworded[edits][self._reworded[edits] >= 0]):
            asked.append(self._trace_reworded(reworded))
        locality = np.append(locality, self._near[edits][self._near[edits] >= 0])
        return Lesson(edit_texts(self._model, self._rows[edits]), made, asked, self._trace_locality(locality))

    def train_dataloader(self) -> DataLoader[Any]:
        random, edits = np.random.default_rng(self._seed), range(len(self._rows))

        def lesson(chosen: list[int]) -> Lesson:
            return self.lesson(
                np.array(chosen), random.permutation(self._unrelated)[: self.locality_per_step]
            )

        order = torch.Generator().manual_seed(self._seed)
        return DataLoader(edits, self.edits_per_step, shuffle=True, collate_fn=lesson, generator=order)  # type: ignore[arg-type]

    def transfer_batch_to_device(self, batch: Lesson, device: torch.device, dataloader_idx: int) -> Lesson:
        """It was computed there."""
        return batch
