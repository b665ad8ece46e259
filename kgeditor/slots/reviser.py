"""Keeps a model's slots in step with the facts that its edits add and remove.

A *verdict* is a row (head, relation, tail, tick, holds).
"""

from dataclasses import replace

import numpy as np
import torch

from kgeditor.slots.key_space import KeySpace, learn_key_table
from kgeditor.slots.values import solve
from kgflat.graph.queries import among, examples_of, firsts
from kgflat.models.editable import EditablePredictor
from kgflat.models.revision import Newcomer
from kgflat.models.slots import Slots


class Reviser:
    """Each method sets a new `model.revision`, and solves again only the queries whose facts changed."""

    def __init__(self, model: EditablePredictor, progress: bool) -> None:
        model.require_competing_answers()
        if model.key_table is None:
            model.key_table = learn_key_table(model, progress)
        self.model, self._space = model, KeySpace(model)

    @property
    def verdicts(self) -> np.ndarray:
        """Those that stand."""
        added, removed = self.model.added, self.model.removed
        return np.column_stack(
            [np.concatenate([added, removed]), np.arange(len(added) + len(removed)) < len(added)]
        )

    def settle(self, verdicts: np.ndarray) -> None:
        """Make these the only verdicts that stand. Of several on one fact, the last counts."""
        verdicts, old = verdicts[::-1][firsts(verdicts[::-1, :4])], self.verdicts
        changed = np.concatenate([verdicts[~among(verdicts, old)], old[~among(old, verdicts)]])
        wishes = np.column_stack([examples_of(verdicts[:, :4]), np.tile(verdicts[:, 4], 2)])
        # A benchmark's edits, in a model that was saved with them, have slots and no verdicts.
        slotted = self.model.revision.slots.places[:, :3].numpy()
        queries = np.concatenate(
            [examples_of(changed[:, :4])[:, :3], slotted[: 0 if len(verdicts) else None]]
        )
        self.grant(wishes[among(wishes[:, :3], queries)], queries)
        holds = verdicts[:, 4] == 1
        self.model.revision = self.model.revision.changed(
            added=verdicts[holds, :4], removed=verdicts[~holds, :4]
        )

    def grant(self, wishes: np.ndarray, queries: np.ndarray) -> None:
        """Replace the slots of these queries by those that their wishes need."""
        model, old, space = self.model, self.model.revision.slots, self._key_space()
        kept = torch.from_numpy(~among(old.places[:, :3].numpy(), queries))
        places, offsets = solve(model, wishes)
        places, offsets = torch.cat([old.places[kept], places]), torch.cat([old.offsets[kept], offsets])
        order = torch.from_numpy(np.lexsort(places[:, :3].numpy().T[::-1]))
        owners = places[order, 0].unique_consecutive()
        is_old, thresholds = torch.isin(owners, old.owners), torch.empty(len(owners))
        thresholds[is_old] = old.thresholds[torch.searchsorted(old.owners, owners[is_old])]
        thresholds[~is_old] = space.thresholds(owners[~is_old])
        slots = Slots(owners, space.keys[owners], thresholds, places[order], offsets[order])
        model.revision = model.revision.changed(slots=slots)

    def admit(self, entities: tuple[Newcomer, ...], relations: tuple[Newcomer, ...]) -> None:
        """Make these the only added entities and relations.

        Unless they merely extend the present ones, indices shift, so every verdict that names a newcomer is
        dropped, and must be settled again.
        """
        model, old = self.model, self.model.revision
        if (entities, relations) == (old.entities, old.relations):
            return
        if (entities[: len(old.entities)], relations[: len(old.relations)]) != (old.entities, old.relations):
            count, kinds, verdicts = (
                len(model.trained_graph.entities),
                len(model.trained_graph.relations),
                self.verdicts,
            )
            self.settle(verdicts[(verdicts[:, :3] < (count, kinds, count)).all(1)])
        space, trained = self._key_space(), len(model.trained_graph.entities)
        keys = dict(zip(old.entities, space.keys[trained:], strict=True))
        model.revision = model.revision.changed(entities=entities, relations=relations)
        keys |= zip(entities, space.keys[trained:], strict=True)
        slots, moved = model.revision.slots, [keys[each] for each in {*entities} ^ {*old.entities}]
        if len(slots) and moved:
            stale = space.bounded_by(torch.stack(moved), slots)
            thresholds = slots.thresholds.index_put((stale,), space.thresholds(slots.owners[stale]))
            model.revision = model.revision.changed(slots=replace(slots, thresholds=thresholds))

    def _key_space(self) -> KeySpace:
        """Another process may have stored a table of its own in the run."""
        table, ours = self.model.key_table, self._space.table
        assert table is not None
        assert ours is not None
        if table is not ours and not torch.equal(table, ours):
            self._space = KeySpace(self.model)
        return self._space
