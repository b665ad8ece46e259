"""Takes edits out of a log, as if they had never been made. It parses only the records that it needs."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from kgeditor.log import Edit, Edits, Record
from kgeditor.resolving import newcomers, verdicts_of
from kgeditor.slots.reviser import Reviser
from kgflat.errors import KGFlatError
from kgflat.graph.queries import among


def split_log(log: Sequence[Record], chosen: Iterable[Edit | int]) -> tuple[Edits, tuple[Record, ...]]:
    """The chosen edits, and the records of the others, both oldest first."""
    by_id, ids = {record["id"]: record for record in log}, set[Any]()
    for edit in chosen:
        id_ = edit.id if isinstance(edit, Edit) else edit
        if not isinstance(id_, Integral | None):
            raise KGFlatError(f"give edits or their ids, which are numbers, not {edit!r:.80}")
        if id_ not in by_id or (isinstance(edit, Edit) and Edit(**by_id[id_]) != edit):
            raise KGFlatError(f"the log has no edit {edit}; it may have been undone already")
        ids.add(id_)
    return Edits([Edit(**by_id.pop(id_)) for id_ in sorted(ids)]), tuple(by_id.values())


def withdraw(reviser: Reviser, undone: Sequence[Edit], kept: Sequence[Record]) -> None:
    """Let the records that are kept decide the facts of these edits, and send their newcomers away."""
    model = reviser.model
    if any(newcomers(undone)):
        # The later newcomers get other indices, so every edit is read again.
        others = [Edit(**record) for record in kept]
        _require_unused(undone, others)
        reviser.admit(*newcomers(others))
        reviser.decide(verdicts_of(others, model.graph)[0], dropped=reviser.verdicts[:, :4])
    else:
        facts = verdicts_of(undone, model.graph)[0][:, :4]
        near = verdicts_of(_about(undone, kept), model.graph)[0]
        reviser.decide(near[among(near[:, :4], facts)], dropped=facts)


def _about(edits: Sequence[Edit], log: Sequence[Record]) -> list[Edit]:
    """Every record's edit that may decide one of these edits' facts, with few others."""
    ends = {end for edit in edits for fact, _ in edit.verdicts() for end in fact[:3:2]}
    return [Edit(**record) for record in log if record.get("head") in ends or record.get("tail") in ends]


def _require_unused(undone: Sequence[Edit], kept: Sequence[Edit]) -> None:
    entities, relations = ({each.id for each in group} for group in newcomers(undone))
    for edit in kept:
        for (head, relation, tail, *_), _ in edit.verdicts():
            if used := ({head, tail} & entities) | ({relation} & relations):
                raise KGFlatError(f"edit {edit.id}, {edit}, uses {min(used)!r}; undo that edit first")
