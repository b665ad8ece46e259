"""Asks a model whether edits are possible, and afterwards whether they took."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from kgeditor.log import Check, Edit
from kgflat.graph.queries import DIRECTIONS, Examples, among, examples_of
from kgflat.models.editable import EditablePredictor
from kgflat.ranking import budgeted_ranks, usual_cap

_TOP = 10  # a removed answer must leave it, and one that is replaced must be in it or be known


class Ranks(NamedTuple):
    """Both are `[directions, verdicts]`."""

    worst: np.ndarray
    exact: np.ndarray  # false where the node budget ran out, so that the rank may be better


def verdict_ranks(model: EditablePredictor, verdicts: np.ndarray) -> Ranks:
    """Filtered by the facts that the model knows now."""
    ((worst, cut_short),) = budgeted_ranks(model, examples_of(verdicts[:, :4]), model.known, usual_cap(model))
    return Ranks(worst.numpy().reshape(2, -1), ~cut_short.numpy().reshape(2, -1))


def require_old_answers(
    model: EditablePredictor, edits: Sequence[Edit], verdicts: np.ndarray, owners: np.ndarray, ranks: Ranks
) -> None:
    """A `replace` of an answer that the model does not give is most likely a slip, unless it is replayed."""
    for row, index in enumerate(owners):
        edit = edits[index]
        is_old = edit.op == "replace" and edit.made is None and not verdicts[row, 4]
        is_far = ranks.worst[int(edit.head is None), row] > min(_TOP, usual_cap(model))
        if not (is_old and is_far) or model.are_known(verdicts[row, None, :4])[0]:
            continue
        ask = partial(model.predict, edit.head, edit.relation, edit.tail, time=edit.time)
        is_exact = ranks.exact[int(edit.head is None), row]
        if is_exact or edit.old not in (each.entity for each in ask(k=_TOP, include_known=False)):
            top = f"the top {_TOP}" + " that the node budget could find" * (not is_exact)
            raise edit.error(
                f"cannot {edit}: {edit.old!r} is neither a known answer nor in {top}, and the best answer"
                f" is {ask(k=1)[0].entity!r}; use add to give a further answer"
            )


def checked(
    model: EditablePredictor, edits: Sequence[Edit], verdicts: np.ndarray, before: Ranks
) -> list[tuple[Check, ...]]:
    """Each edit's checks. An added answer must surely be first, and a removed one out of the top ten."""
    cap = usual_cap(model)
    after, is_added = verdict_ranks(model, verdicts), verdicts[:, 4] == 1
    passed = np.where(is_added, after.worst == 1, after.exact & (after.worst > min(_TOP, cap)))
    for side, row in zip(*np.nonzero(~passed & ~is_added), strict=True):
        passed[side, row] = _is_behind(model, examples_of(verdicts[row, None, :4])[side])

    def check(fact: tuple[str, ...], side: int, row: int) -> Check:
        old, new = (
            int(rank) if (rank := ranks.worst[side, row]) <= cap else None for ranks in (before, after)
        )
        exact = bool(before.exact[side, row] and after.exact[side, row])
        return Check(fact, DIRECTIONS[side], bool(is_added[row]), old, new, bool(passed[side, row]), exact)

    rows = count()
    return [
        tuple(
            check(fact, side, row)
            for (fact, _), row in zip(edit.verdicts(), rows, strict=False)
            for side in (0, 1)
        )
        for edit in edits
    ]


def _is_behind(model: EditablePredictor, example: np.ndarray) -> bool:
    """Whether ten rivals surely beat a removed answer, or, of fewer, all answers that were not removed."""
    removed, query = examples_of(model.removed), example[None, :3]
    others = np.ones((1, len(model.graph.entities)), dtype=bool)
    others[0, removed[among(removed[:, :3], query), 3]] = False
    rivals, cap = ~model.known.mask(query), min(_TOP, usual_cap(model))
    if (others & rivals).sum() < _TOP:
        rivals, cap = others, int(others.sum())
    with model.answering():
        rank, cut_short = model.budgeted_ranks(
            Examples.singly(example[None]), model.tensor(rivals), cap or None
        )
    return bool(rank > cap and not cut_short)
