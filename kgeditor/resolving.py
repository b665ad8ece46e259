"""Turns what an edit names into a graph's ids and indices."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kgeditor.log import Edit
from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.graph.lookup import name_key
from kgflat.models.revision import Newcomer, Revision
from kgflat.tables import printable

logger = logging.getLogger(__name__)


def newcomers(edits: Sequence[Edit]) -> tuple[tuple[Newcomer, ...], tuple[Newcomer, ...]]:
    """The entities and the relations that these edits add. An id is by default the name."""
    entities, relations = (
        tuple(
            Newcomer(edit.entity or edit.relation or str(edit.name), str(edit.name), edit.description or "")
            for edit in edits
            if edit.op == op
        )
        for op in ("add_entity", "add_relation")
    )
    return entities, relations


def resolve(edits: Sequence[Edit], graph: Graph, trained: Graph) -> list[Edit]:
    """The same edits in ids. They may use the entities and relations that any of them adds."""
    edits = [edit for edit in edits if not _was_retrained_with(edit, trained)]
    # Growing copies the graph and indexes it again, which newcomers alone do not need.
    grown = Revision(*newcomers(edits)).grow(graph) if any(edit.verdicts() for edit in edits) else graph
    resolved, taken = [], dict[str, set[str]]()
    for edit in edits:
        try:
            if edit.verdicts():
                resolved.append(_in_ids(edit, grown))
                continue
            kind = edit.op.removeprefix("add_")
            ids, names = (
                (graph.entities, graph.entity_names)
                if kind == "entity"
                else (graph.relations, graph.relation_names)
            )
            # An id wins over a name, so an id that is another's name would change what that name means.
            if kind not in taken:
                taken[kind] = {*ids, *map(name_key, names)}
            id_: Any = getattr(edit, kind) or edit.name
            used = taken[kind]
            if id_ in used or name_key(id_) in used:
                raise KGFlatError(
                    f"the {kind} {id_!r} exists already; give a namesake an id of its own as `{kind}`"
                )
            used |= {id_, name_key(str(edit.name))}
            resolved.append(replace(edit, **{kind: id_}))
        except KGFlatError as error:
            raise edit.error(error) from None
    return resolved


def verdicts_of(edits: Sequence[Edit], graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Their verdicts `[verdicts, 5]` in order, and the index of each one's edit."""
    listed = [(index, *verdict) for index, edit in enumerate(edits) for verdict in edit.verdicts()]
    holds = np.array([holds for _, _, holds in listed], dtype=np.int64)
    owners = np.array([index for index, _, _ in listed], dtype=np.int64)
    return np.column_stack([graph.encode(fact for _, fact, _ in listed), holds]), owners


def _was_retrained_with(edit: Edit, trained: Graph) -> bool:
    """Whether a replayed edit adds an entity or a relation that the model has been trained on since."""
    if (
        edit.made is None
        or edit.verdicts()
        or not (edit.entity in trained.entities or edit.relation in trained.relations)
    ):
        return False
    logger.warning("%s is not needed, since the model was trained with it", printable(str(edit)))
    return True


def _in_ids(edit: Edit, graph: Graph) -> Edit:
    ends: dict[str, Any] = {
        name: graph.entities[graph.entity_index(value)]
        for name in ("head", "tail", "old", "new")
        if (value := getattr(edit, name)) is not None
    }
    if edit.op == "replace" and ends["old"] == ends["new"]:
        raise KGFlatError(f"old and new are both {ends['old']!r}")
    tick, relation = graph.tick(edit.time), graph.relations[graph.relation_index(str(edit.relation))]
    return replace(
        edit, **ends, relation=relation, time=graph.timeline.format(tick) if graph.timeline else None
    )
