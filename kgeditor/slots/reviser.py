"""Keeps a model's slots in step with the facts that its edits add and remove.

A *verdict* is a row (head, relation, tail, tick, holds).
"""

from dataclasses import replace

import numpy as np
import torch

from kgeditor.slots.key_space import KeySpace
from kgeditor.slots.values import solve
from kgflat.graph.queries import among, distinct, examples_of, firsts, matching
from kgflat.models.editable import EditablePredictor
from kgflat.models.revision import Newcomer
from kgflat.models.slots import Slots
from kgflat.ragged import pick


class Reviser:
    """Each method sets a new `model.revision`, and solves again only the queries whose facts changed."""

    def __init__(self, model: EditablePredictor, progress: bool) -> None:
        model.require_competing_answers()
        self.model, self._space = model, KeySpace(model, progress)

    @property
    def verdicts(self) -> np.ndarray:
        """Those that stand."""
        added, removed = self.model.added, self.model.removed
        facts = np.concatenate([added, removed])
        return np.column_stack([facts, np.arange(len(facts)) < len(added)])

    def decide(self, verdicts: np.ndarray, dropped: np.ndarray | None = None) -> None:
        """Let these verdicts overrule those that stand. Of several on one fact, the last counts.

        The facts `dropped` `[facts, 4]` lose their verdicts first.
        """
        model, standing = self.model, self.verdicts
        verdicts = verdicts[::-1][firsts(verdicts[::-1, :4])]
        facts = verdicts[:, :4] if dropped is None else np.concatenate([verdicts[:, :4], dropped])
        is_overruled = among(standing[:, :4], facts)
        old, standing = standing[is_overruled], np.concatenate([standing[~is_overruled], verdicts])
        if len(standing):
            changed = np.concatenate([verdicts[~among(verdicts, old)], old[~among(old, verdicts)]])
            queries = examples_of(changed[:, :4])[:, :3]
            near = standing[np.isin(standing[:, [0, 2]], queries[:, 0]).any(1)]
            wishes = np.column_stack([examples_of(near[:, :4]), np.tile(near[:, 4], 2)])
            self.grant(wishes[among(wishes[:, :3], queries)], queries)
        else:  # which also clears the slots of a benchmark's edits, in a model that was saved with them
            model.revision = model.revision.changed(slots=Slots())
        holds = standing[:, 4] == 1
        model.revision = model.revision.changed(added=standing[holds, :4], removed=standing[~holds, :4])

    def grant(self, wishes: np.ndarray, queries: np.ndarray) -> None:
        """Replace the slots of these queries by those that their wishes need."""
        model, old, space = self.model, self.model.revision.slots, self._key_space()
        places, offsets = solve(model, wishes)
        order = torch.from_numpy(_merged_order(old.places.numpy(), places.numpy(), distinct(queries)))
        places = pick(torch.cat([old.places, places]), order)
        offsets = pick(torch.cat([old.offsets, offsets]), order)
        owners = places[:, 0].unique_consecutive()
        is_old = torch.from_numpy(np.isin(owners.numpy(), old.owners.numpy()))
        thresholds = torch.empty(len(owners))
        thresholds[is_old] = old.thresholds[torch.searchsorted(old.owners, owners[is_old])]
        thresholds[~is_old] = space.thresholds(owners[~is_old])
        slots = Slots(owners, pick(space.keys, owners), thresholds, places, offsets)
        model.revision = model.revision.changed(slots=slots)

    def admit(self, entities: tuple[Newcomer, ...], relations: tuple[Newcomer, ...]) -> None:
        """Make these the only added entities and relations.

        Unless they merely extend the present ones, indices shift, so every verdict that names a newcomer is
        dropped, and must be decided again.
        """
        model, old = self.model, self.model.revision
        if (entities, relations) == (old.entities, old.relations):
            return
        space, trained = self._key_space(), len(model.trained_graph.entities)
        if (entities[: len(old.entities)], relations[: len(old.relations)]) != (old.entities, old.relations):
            verdicts, bounds = self.verdicts, (trained, len(model.trained_graph.relations), trained)
            self.decide(verdicts[:0], dropped=verdicts[(verdicts[:, :3] >= bounds).any(1), :4])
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
        if table is not ours and not torch.equal(table, ours):
            self._space = KeySpace(self.model, progress=False)
        self._space.table = table  # so that an equal one is compared once
        return self._space


def _merged_order(old: np.ndarray, new: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Indices into both lists of places, end to end, that sort them without the old ones of these queries.

    Only the places of these queries' entities are sorted again, since the others may be a hundred thousand.
    """
    places = np.concatenate([old, new])
    is_kept = np.ones(len(places), dtype=bool)
    is_kept[matching(queries, old)[1]] = False
    is_near = np.isin(places[:, 0], queries[:, 0])
    far, near = np.flatnonzero(~is_near), np.flatnonzero(is_near & is_kept)
    near = near[np.lexsort(places[near, :3].T[::-1])]
    return np.insert(far, places[far, 0].searchsorted(places[near, 0]), near)
