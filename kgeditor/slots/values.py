"""Solves a query's slots in closed form.

A *wish* is a row (entity, directed relation, tick, answer, holds): an example, and whether it is to be true.
Each wished answer is given a weight, and every other answer keeps its probability as its weight. A branch's
offset is then the log of the factor by which the weight below it has changed. So the other answers keep their
order and their ratios exactly.
"""

import numpy as np
import torch
from torch import Tensor

from kgflat.graph.edits import NO_ANSWER
from kgflat.graph.queries import Examples, firsts
from kgflat.models.editable import EditablePredictor
from kgflat.models.forks import log_totals
from kgflat.ragged import pick, sum_by

# An added answer weighs at least so many times the answers that are not known, and the best that is.
_OVER_NEW, _OVER_KNOWN = 4.0, 1.25
_REMOVED = -500.0  # a removed answer's log-weight: below even a long name that a network spells badly


def wishes_of(edits: np.ndarray) -> np.ndarray:
    """For rows of an edit set: each new answer is to hold, and each old one is not."""
    removals = edits[edits[:, 4] != NO_ANSWER][:, [0, 1, 2, 4]]
    wishes = np.concatenate([np.insert(edits[:, :4], 4, 1, axis=1), np.insert(removals, 4, 0, axis=1)])
    return wishes[firsts(wishes[:, :4])]


def solve(model: EditablePredictor, wishes: np.ndarray) -> tuple[Tensor, Tensor]:
    """The `places` and `offsets` of `Slots`, given all the wishes `[wishes, 5]` of some queries."""
    parts = [(torch.empty(0, 5, dtype=torch.long), torch.empty(0))]
    with model.unedited(), model.answering():
        for batch in Examples.group(wishes[:, :4]).batches(max(1, model.batch_size(1) // 2)):
            parts.append(_solve(model, batch, wishes[batch.source_rows, 4] == 1))
    places, offsets = zip(*parts, strict=True)
    return torch.cat(places), torch.cat(offsets)


def _solve(model: EditablePredictor, batch: Examples, holds: np.ndarray) -> tuple[Tensor, Tensor]:
    forks, query = model.forks(batch, with_states=False), model.tensor(batch.owners)
    answers = model.tensor(batch.answers)
    paths = model.paths[answers]
    wish, depth = (paths >= 0).nonzero().T  # one item for each step of each path
    fork, place = forks.locate(query[wish], paths[wish, depth])
    before = sum_by(pick(forks.log_probs, place), wish, len(answers))
    wanted = torch.where(
        model.tensor(holds),
        before.maximum(_weights_to_add(model, batch, holds)[query]),
        before.clamp_max(_REMOVED),
    )

    offsets = torch.zeros_like(forks.log_probs)
    offsets[place[depth == (paths >= 0).sum(1)[wish] - 1]] = wanted - before
    item_fork, _ = forks.branches()
    for level in range(int(depth.max()), 0, -1):
        step = (depth == level).nonzero()[:, 0]
        item = torch.zeros_like(forks.size, dtype=torch.bool).index_fill_(0, fork[step], True)[item_fork]
        totals = log_totals(forks.log_probs[item], offsets[item], item_fork[item], forks.rest)
        offsets[place[step - 1]] = totals[fork[step]]

    # Paths that share a branch share its slot.
    distinct, copy = place.unique(return_inverse=True)
    step = torch.zeros_like(distinct).scatter_reduce_(
        0, copy, torch.arange(len(place), device=place.device), "amax"
    )
    places = torch.column_stack(
        [model.tensor(batch.queries)[query[wish[step]]], answers[wish[step]], depth[step]]
    )
    return places.cpu(), offsets[distinct].cpu()


def _weights_to_add(model: EditablePredictor, batch: Examples, holds: np.ndarray) -> Tensor:
    """The log-weight of an added answer, `[queries]`: a little above a known one's."""
    free = np.ones((len(batch.queries), len(model.graph.entities)), dtype=bool)
    free[batch.owners, batch.answers] = False
    known = model.known.mask(batch.queries)
    allowed = np.stack([free & ~known, free & known])  # [2, queries, entities]
    # Without a known answer to keep, nothing needs to be searched for.
    is_searched = np.isin(np.arange(len(free)), batch.owners[holds]) & allowed[1].any(1)
    # Under the evidence, known answers have equal shares, so one of them tells what the new ones have in all.
    is_needed = np.array([[not model.has_evidence], [True]])
    kind, query = np.nonzero(allowed.any(2) & is_searched & is_needed)
    best = torch.zeros(2, len(free), device=model.device)
    if len(query):
        _, scores = model.top_k(batch.queries[query], model.tensor(allowed[kind, query]), 1)
        best[kind, query] = scores[:, 0].exp()
    # Outweighing all new answers together, and not only the best, keeps its path in every beam.
    new = best[0].maximum(1 - model.tensor(known.sum(1)) * best[1])
    return torch.maximum(_OVER_NEW * new, _OVER_KNOWN * best[1]).log()
