"""Edits that accumulate, with their log."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from threading import RLock
from typing import Any, Self

import numpy as np
import torch
from tqdm import tqdm

import kgflat
from kgeditor import checks
from kgeditor.comparison import Comparison, compare
from kgeditor.edit_files import read_edits, write_edits
from kgeditor.log import Edit, Edits, Record, as_edit
from kgeditor.methods.base import editable
from kgeditor.resolving import newcomers, resolve, verdicts_of
from kgeditor.shared_run import SharedRun
from kgeditor.slots.reviser import Reviser
from kgeditor.undoing import split_log, withdraw
from kgflat.errors import KGFlatError
from kgflat.graph.timeline import Time
from kgflat.models import LinkPredictor

_MOST_AT_ONCE = 256  # edits that are solved and checked together


class EditFailedError(KGFlatError):
    """Some edits did not take, and everything was rolled back. `edits` holds them, with their checks."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self.edits = list(edits)
        others = f", nor did {len(edits) - 1} more" * (len(edits) > 1)
        super().__init__(str(edits[0].error(f"{edits[0]} did not take{others}; nothing was changed")))


class Editor:
    """Changes a model in place, by gated slots. `model.save` stores the edits and their log.

    Entities and relations are given by id or name. Each operation applies in both directions, is checked, and
    returns its `Edit`. One that is refused raises `KGFlatError`, and one that does not take raises
    `EditFailedError`. Neither changes anything. A `note` is kept in the log. A fact's `time` is required on
    a temporal graph, and the edit holds at that time alone.

    Args:
        model: A seq2seq or masked model. Its first editor learns its key space, in some seconds.
        progress: Whether to show progress on standard error.
        shared: Given by `open`.
    """

    def __init__(
        self, model: LinkPredictor, *, progress: bool = True, shared: SharedRun | None = None
    ) -> None:
        self.model = editable(model)
        self._progress, self._lock = progress, RLock()
        self._run = shared
        self._reviser = Reviser(self.model, progress)

    @classmethod
    def open(
        cls, run: str | os.PathLike[str], device: str | torch.device | None = None, *, progress: bool = True
    ) -> Self:
        """Edit a run itself: each operation first takes in what others stored there, and is then stored."""
        shared = SharedRun(Path(run).expanduser())
        return cls(kgflat.load(run, device), progress=progress, shared=shared)

    @property
    def log(self) -> list[Edit]:
        """The edits that stand, oldest first."""
        return Edits(Edit(**record) for record in self.model.revision.log)

    def add(
        self, head: str, relation: str, tail: str, *, time: Time | None = None, note: str | None = None
    ) -> Edit:
        """Make a fact an answer, and keep the query's other answers."""
        return self._one(op="add", head=head, relation=relation, tail=tail, time=time, note=note)

    def remove(
        self, head: str, relation: str, tail: str, *, time: Time | None = None, note: str | None = None
    ) -> Edit:
        """Push an answer, be it a known fact or a prediction, behind all others."""
        return self._one(op="remove", head=head, relation=relation, tail=tail, time=time, note=note)

    def replace(
        self,
        head: str | None = None,
        relation: str | None = None,
        old: str | None = None,
        new: str | None = None,
        *,
        tail: str | None = None,
        time: Time | None = None,
        note: str | None = None,
    ) -> Edit:
        """Remove the answer `old`, which must be known or in the top ten, and add `new`.

        They are tails for a `head`, and heads for a `tail`.
        """
        return self._one(
            op="replace", head=head, relation=relation, tail=tail, old=old, new=new, time=time, note=note
        )

    def add_entity(
        self, name: str, description: str = "", *, entity: str | None = None, note: str | None = None
    ) -> Edit:
        """Add an entity, an unlikely answer until it gets a fact. Its id is `entity`, or else its name."""
        return self._one(op="add_entity", name=name, description=description, entity=entity, note=note)

    def add_relation(
        self, name: str, description: str = "", *, relation: str | None = None, note: str | None = None
    ) -> Edit:
        """Add a relation, of which the model reads only the name. Its id is `relation`, or its name."""
        return self._one(op="add_relation", name=name, description=description, relation=relation, note=note)

    def apply(
        self, edits: Iterable[Edit | Mapping[str, Any]] | str | os.PathLike[str], *, strict: bool = False
    ) -> list[Edit]:
        """Make many edits in their order, far faster than one by one. An invalid one refuses them all.

        Args:
            edits: A CSV or JSONL file, another editor's `log`, or dicts of "op" and its arguments.
            strict: Whether one that does not take refuses them all too. Otherwise it alone is rolled back,
                and is returned with `took` false.
        """
        if isinstance(edits, str | os.PathLike):
            edits = read_edits(edits)
        asked = [as_edit(edit, f"edit {number}") for number, edit in enumerate(edits, start=1)]
        with self._transaction():
            model, resolved = self.model, resolve(asked, self.model.graph, self.model.trained_graph)
            entities, relations = newcomers(resolved)
            self._reviser.admit(model.revision.entities + entities, model.revision.relations + relations)
            # Smaller on a large graph, so that what a batch remembers of its queries fits in memory.
            done, size = Edits(), min(_MOST_AT_ONCE, 2 * model.batch_size(1))
            hidden = not self._progress or len(resolved) <= size
            with tqdm(desc="Editing", total=len(resolved), unit=" edits", disable=hidden, leave=False) as bar:
                for batch in _batches(resolved, size):
                    # Solving and checking ask the same queries four times, and the model reads them once.
                    with model.frozen():
                        done.extend(self._make(batch))
                    bar.update(len(batch))
            if strict and (failed := [edit for edit in done if not edit.took]):
                raise EditFailedError(failed)
            return done

    def undo(self, *edits: Edit | int | Iterable[Edit | int]) -> list[Edit]:
        """Take edits out of the log, in any order, as if they had never been made. Returns them."""
        with self._transaction():
            groups = (
                each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in edits
            )
            undone, kept = split_log(self.model.revision.log, chain.from_iterable(groups))
            with self.model.frozen():
                withdraw(self._reviser, undone, kept)
            self.model.revision = self.model.revision.changed(log=kept)
            return undone

    def compare(self, edit: Edit | int, *, direction: str | None = None, k: int = 8) -> Comparison:
        """What one edit of the log does: its query's `k` best answers without it and with it.

        Args:
            edit: The edit, or its id.
            direction: The end to ask for, "tail" or "head". By default the one replaced, or else the tail.
        """
        with self._lock, self.model.frozen():
            (chosen,), others = split_log(self.model.revision.log, [edit])
            return compare(self.model, chosen, self._without(chosen, others), direction, k)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the log as JSON lines, which `read_edits` reads."""
        write_edits(self.log, path)

    def _one(self, **arguments: Any) -> Edit:
        return self.apply([as_edit(arguments)], strict=True)[0]

    @contextmanager
    def _without(self, edit: Edit, others: Sequence[Record]) -> Iterator[None]:
        """A context in which the model lacks an edit. Nothing is stored."""
        usual = self.model.revision
        try:
            withdraw(self._reviser, [edit], others)
            yield
        finally:
            self.model.revision = usual

    def _make(self, edits: list[Edit]) -> list[Edit]:
        """Apply edits that name no fact twice, and roll back those that fail their checks."""
        model, standing = self.model, self._reviser.verdicts
        verdicts, owners = verdicts_of(edits, model.graph)
        before = checks.verdict_ranks(model, verdicts)
        checks.require_old_answers(model, edits, verdicts, owners, before)
        self._reviser.decide(verdicts)
        found = checks.checked(model, edits, verdicts, before)
        took = np.array([all(check.passed for check in own) for own in found])
        if not took.all():
            self._reviser.decide(np.concatenate([standing, verdicts[took[owners]]]), dropped=verdicts[:, :4])
        ids = (model.revision.last_id + took.cumsum()).tolist()
        now = datetime.now(UTC).isoformat(timespec="seconds")
        made = [
            replace(edit, id=id_ if ok else None, made=edit.made or now, checks=own)
            for edit, id_, ok, own in zip(edits, ids, took, found, strict=True)
        ]
        log = model.revision.log + tuple(edit.record() for edit in made if edit.took)
        model.revision = model.revision.changed(log=log, last_id=ids[-1])
        return made

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """All that happens within it is kept, and stored if a run was opened, or else none of it."""
        model = self.model
        with self._lock, ExitStack() as stack:
            model.require_switched_on("edit")  # only now, since another thread's edit switches them off
            store = None if self._run is None else stack.enter_context(self._run.synchronised(model))
            if model.change is not None:
                raise KGFlatError(
                    "the model has a benchmark's edits; in Python, set its `change` to None and save it first"
                )
            earlier = model.revision
            try:
                yield
                if store is not None and model.revision is not earlier:
                    store()
            except BaseException:
                model.revision = earlier
                raise


def _batches(edits: Sequence[Edit], size: int) -> Iterator[list[Edit]]:
    """An edit must be checked before a later one overrules it, so a batch ends where a fact would repeat."""
    batch: list[Edit] = []
    facts: set[tuple[str, ...]] = set()
    for edit in edits:
        own = {fact for fact, _ in edit.verdicts()}
        if len(batch) == size or own & facts:
            yield batch
            batch, facts = [], set()
        batch.append(edit)
        facts |= own
    if batch:
        yield batch
