"""Filtered ranks and best answers of any number of queries, for evaluation, training and editing."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from kgflat.graph.queries import AnswerIndex, Examples
from kgflat.models import LinkPredictor
from kgflat.processes import ALONE, Team

RANK_CAP = 40


def usual_cap(model: LinkPredictor) -> int:
    """The default rank cap, or the last rank that the model can tell if that is less."""
    return min(RANK_CAP, model.rank_limit or RANK_CAP)


def rank_examples(
    model: LinkPredictor,
    rows: np.ndarray,
    true: AnswerIndex,
    cap: int | None,
    eligible: np.ndarray | bool = True,
    title: str | None = None,
    team: Team = ALONE,
) -> Tensor:
    """`filtered_ranks` for any number of examples `[examples, 4]`, with a progress bar if it has a title."""
    return budgeted_ranks(model, rows, true, cap, eligible, title, team)[0][0]


def budgeted_ranks(
    model: LinkPredictor,
    rows: np.ndarray,
    true: AnswerIndex,
    cap: int | None,
    eligible: np.ndarray | bool = True,
    title: str | None = None,
    team: Team = ALONE,
    also_evidence_alone: bool = False,
) -> list[tuple[Tensor, Tensor]]:
    """The model's ranks and which of them are not exact; then, if asked, the same for its evidence alone."""
    found = torch.empty(1 + also_evidence_alone, 2, len(rows), dtype=torch.long)
    # The batches are the same however many processes share them, and so is all rounding.
    batches = list(Examples.group(rows).batches(model.batch_size(cap)))
    own, hidden = sum(map(len, batches[team.rank :: team.size])), not (title and team.is_first)

    def rank(batch: Examples) -> Tensor:
        rivals = _rivals(model, batch, true, eligible)
        with model.remembering() if also_evidence_alone else nullcontext():
            rankings = [model.budgeted_ranks(batch, rivals, cap)]
            if also_evidence_alone:
                with model.evidence_alone():
                    rankings.append(model.budgeted_ranks(batch, rivals, cap))
        bar.update(len(batch))
        return torch.stack([torch.stack(ranking) for ranking in rankings]).cpu()

    bar = tqdm(desc=title, total=own, unit=" queries", disable=hidden, leave=False)
    with bar, model.answering(), model.packed():
        for batch, part in zip(batches, team.map(rank, batches), strict=True):
            found[:, :, batch.source_rows] = part
    return [(ranks, inexact.bool()) for ranks, inexact in found]


def best_answers(
    model: LinkPredictor, queries: np.ndarray, true: AnswerIndex, k: int, also: np.ndarray | None = None
) -> np.ndarray:
    """Each query's best entities outside its true answers, `[queries, k]`, then -1.

    Those in `also` `[queries, any]` take part even if they are true.
    """
    best, size = np.empty((len(queries), k), dtype=np.int64), model.batch_size(k)
    for part in (slice(start, start + size) for start in range(0, len(queries), size)):
        allowed = ~true.mask(queries[part])
        if also is not None:
            np.put_along_axis(allowed, also[part], True, axis=1)
        with model.answering():
            best[part] = model.top_k(queries[part], model.tensor(allowed), k)[0].cpu()
    return best


def filtered_ranks(
    model: LinkPredictor,
    batch: Examples,
    true: AnswerIndex,
    cap: int | None,
    eligible: np.ndarray | bool = True,
) -> Tensor:
    """Rank each answer among the eligible entities that are not true answers of its query."""
    with model.answering():
        return model.budgeted_ranks(batch, _rivals(model, batch, true, eligible), cap)[0]


def _rivals(model: LinkPredictor, batch: Examples, true: AnswerIndex, eligible: np.ndarray | bool) -> Tensor:
    return model.tensor(~true.mask(batch.queries) & eligible)
