"""Asks a model whether edits are possible, and afterwards whether they took."""

from collections.abc import Sequence

import numpy as np

from kgeditor.log import Check, Edit
from kgflat.evaluation import rank_examples, usual_cap
from kgflat.graph.queries import DIRECTIONS, Examples, among, examples_of
from kgflat.models.editable import EditablePredictor

_TOP = 10  # a removed answer must leave it, and one that is replaced must be in it or be known


def filtered_ranks(model: EditablePredictor, verdicts: np.ndarray) -> np.ndarray:
    """`[directions, verdicts]`, filtered by the facts that the model knows now."""
    ranks = rank_examples(model, examples_of(verdicts[:, :4]), model.known, usual_cap(model))
    return ranks.numpy().reshape(2, -1)


def require_old_answers(
    model: EditablePredictor,
    edits: Sequence[Edit],
    verdicts: np.ndarray,
    owners: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """A `replace` of an answer that the model does not give is most likely a slip, unless it is replayed."""
    for row, index in enumerate(owners):
        edit = edits[index]
        is_old = edit.op == "replace" and edit.made is None and not verdicts[row, 4]
        if is_old and ranks[int(edit.head is None), row] > min(_TOP, usual_cap(model)):
            example = examples_of(verdicts[row, None, :4])[:1]
            if not model.known.mask(example[:, :3])[0, example[0, 3]]:
                (best,) = model.predict(edit.head, edit.relation, edit.tail, time=edit.time, k=1)
                raise edit.error(
                    f"cannot {edit}: {edit.old!r} is neither a known answer nor in the top {_TOP}, and the"
                    f" best answer is {best.entity!r}; use add to give a further answer"
                )


def checked(
    model: EditablePredictor, edits: Sequence[Edit], verdicts: np.ndarray, before: np.ndarray
) -> list[tuple[Check, ...]]:
    """Each edit's checks. An added answer must be first, and a removed one out of the top ten."""
    after, cap = filtered_ranks(model, verdicts), usual_cap(model)
    passed = np.where(verdicts[:, 4] == 1, after == 1, after > min(_TOP, cap))
    for direction, row in zip(*np.nonzero(~passed & (verdicts[:, 4] == 0)), strict=True):
        passed[direction, row] = _is_last(model, examples_of(verdicts[row, None, :4])[direction])
    checks, row = [], 0
    for edit in edits:
        own = []
        for fact, holds in edit.verdicts():
            for side, direction in enumerate(DIRECTIONS):
                ranks = (None if rank > cap else int(rank) for rank in (before[side, row], after[side, row]))
                own.append(Check(fact, direction, holds, next(ranks), next(ranks), bool(passed[side, row])))
            row += 1
        checks.append(tuple(own))
    return checks


def _is_last(model: EditablePredictor, example: np.ndarray) -> bool:
    """With fewer than ten rivals, a removed answer can only fall below all that were not removed."""
    removed, query = examples_of(model.removed), example[None, :3]
    rivals = np.ones((1, len(model.graph.entities)), dtype=bool)
    rivals[0, removed[among(removed[:, :3], query), 3]] = False
    if (rivals & ~model.known.mask(query)).sum() >= _TOP:
        return False
    with model.answering():
        return bool(model.ranks(Examples.singly(example[None]), model.tensor(rivals), None) > rivals.sum())
