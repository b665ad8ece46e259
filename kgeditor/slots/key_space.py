"""Learns the space in which an entity's wordings lie together and different entities lie apart."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kgflat.cache import Arrays, cached
from kgflat.matmul import linear
from kgflat.models.editable import EditablePredictor
from kgflat.models.keys import WIDTH, Features, table_rows
from kgflat.models.slots import Slots
from kgflat.ragged import pick, spread
from kgflat.stage import Stage

_STEPS, _SECONDS = 100, 60.0
_BATCH, _RUN = 1024, 32  # entities; a batch is made of runs of them in the order of their names
_MOST_ENTITIES = 200_000
_RATE, _TEMPERATURE = 0.1, 0.1
_DROPPED_SHARE = 0.2
_TWIN = 0.999  # the cosine from which two entities read the same
_LEAST_THRESHOLD = 0.3
_CLEARANCE = 0.05  # of the way from the nearest other entity to the key
_CELLS = 2**24
_KEYS_AT_ONCE = 20_000
_WORTH_CACHING = 10_000  # entities


class Learned(NamedTuple):
    table: Tensor  # [rows, width]
    entities: Tensor  # those that it was learned on
    keys: Tensor  # theirs, [entities, width]


def learn_keys(model: EditablePredictor, progress: bool) -> Learned:
    """Teach each entity's text, with some features dropped, to find its own key among similar ones."""
    random, count = torch.Generator().manual_seed(0), len(model.trained_graph.entities)
    entities = torch.randperm(count, generator=random)[:_MOST_ENTITIES].tolist()
    by_wording = sorted(zip(model.wordings(entities), entities, strict=True))
    features = Features.of([wording for wording, _ in by_wording])
    counts, count = features.counts.view(-1, 2), len(entities)
    sizes = counts.sum(1)
    starts = sizes.cumsum(0) - sizes
    table = torch.randn(table_rows(count), WIDTH, generator=random).requires_grad_()

    def loss() -> Tensor:
        runs = torch.randint(count, (_BATCH // _RUN, 1), generator=random) + torch.arange(_RUN)
        chosen = (runs % count).unique()
        entity, place = spread(sizes[chosen])
        batch = Features(
            pick(features.hashes, pick(starts[chosen], entity) + place), counts[chosen].flatten()
        )
        kept = (torch.rand(len(entity), generator=random) >= _DROPPED_SHARE).float()
        similarity = linear(batch.keys(table, kept), batch.keys(table))
        return F.cross_entropy(similarity / _TEMPERATURE, torch.arange(len(chosen)))

    # Each entity is seen about as often in a small graph as in one of a few thousand.
    stage = Stage("Key space", min(_STEPS, 10 + count // 32), _SECONDS, progress)
    with torch.enable_grad():
        stage.run(torch.optim.Adam([table], _RATE, fused=True), iter(loss, None), clip=False)
    table = table.detach()
    return Learned(table, torch.tensor([entity for _, entity in by_wording]), features.keys(table))


class KeySpace:
    """The keys of all a model's entities, among which each slot's gate is fitted."""

    def __init__(self, model: EditablePredictor, progress: bool) -> None:
        """A model without a key table gets one."""
        learned = None
        if model.key_table is None:
            learned = learn_keys(model, progress)
            model.key_table = learned.table
        self._model, self.table = model, model.key_table
        self._newcomers, self._keys = model.revision.entities[:0], self._trained_keys(learned)

    @property
    def keys(self) -> Tensor:
        """`[entities, width]`."""
        model, trained = self._model, len(self._model.trained_graph.entities)
        if self._newcomers != model.revision.entities:
            added = [keys for _, keys in self._keys_of(torch.arange(trained, len(model.graph.entities)))]
            self._newcomers, self._keys = model.revision.entities, torch.cat([self._keys[:trained], *added])
        return self._keys

    def thresholds(self, owners: Tensor) -> Tensor:
        """The widest gates, as `Slots` holds them, that open for these entities and for no other."""
        keys, parts = self.keys, [torch.empty(0)]
        for part in owners.split(max(1, _CELLS // len(keys))) if len(owners) else ():
            cosines = linear(keys[part], keys).scatter_(1, part[:, None], -1)
            is_twin = cosines > _TWIN
            nearest = cosines.masked_fill_(is_twin, -1).amax(1).clamp_min(_LEAST_THRESHOLD)
            parts.append(nearest + _CLEARANCE * (1 - nearest) + 2 * is_twin.any(1))
        return torch.cat(parts)

    @staticmethod
    def bounded_by(keys: Tensor, slots: Slots) -> Tensor:
        """Which gates change when entities with these keys come or go, `[gates]`."""
        nearest = (slots.thresholds % 2 - _CLEARANCE) / (1 - _CLEARANCE)
        return linear(keys, slots.keys).amax(0) >= nearest - 1e-4

    def _trained_keys(self, learned: Learned | None) -> Tensor:
        """Reading every entity's text is most of what opening a run costs, so their keys are kept on disk."""
        model, graph = self._model, self._model.trained_graph

        def compute() -> Arrays:
            keys = torch.empty(len(graph.entities), WIDTH)
            is_missing = torch.ones(len(keys), dtype=torch.bool)
            if learned is not None:
                keys[learned.entities], is_missing[learned.entities] = learned.keys, False
            for entities, own in self._keys_of(is_missing.nonzero()[:, 0]):
                keys[entities] = own
            return {"keys": keys.numpy()}

        if len(graph.entities) < _WORTH_CACHING:
            return torch.from_numpy(compute()["keys"])
        # Some wordings stand for how much of the graph's text the model reads.
        some = model.wordings(range(0, len(graph.entities), 1 + len(graph.entities) // 256))
        read = json.dumps([graph.content_hash, some]).encode()
        return torch.from_numpy(cached([read, self.table.numpy().data], compute)["keys"])

    def _keys_of(self, entities: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Some of these entities at a time, with their keys."""
        for part in entities.split(_KEYS_AT_ONCE) if len(entities) else ():
            yield part, self._model.text_keys(self._model.wordings(part.tolist()))
