"""What the frozen model computes below the extra FFN, and the two losses, which need nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgflat.evaluation import best_answers
from kgflat.graph.queries import Examples
from kgflat.models.editable import EditablePredictor
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.forks import Forks, log_totals
from kgflat.ragged import pick, spread, sum_by

_PREDICTIONS = 3  # whose paths a locality query's trace has, beside its answer's


class Outputs(NamedTuple):
    """A predictor's `output_vectors`."""

    vectors: Tensor
    rows: Tensor


class Trace(NamedTuple):
    """The forks at which some queries have a choice, with the branch that an edit wants at each."""

    forks: Forks
    target: Tensor  # [forks]; -1 for a locality query
    queries: int

    @classmethod
    def of_edits(cls, model: EditablePredictor, edits: np.ndarray) -> "Trace":
        """Along the new answers' paths."""
        with model.answering():
            forks = model.forks(Examples.singly(edits[:, :4]), with_states=True)
        paths = model.paths[model.tensor(edits[:, 3].copy())]
        return cls(forks, paths[paths >= 0], len(edits))._choices()

    @classmethod
    def of_locality(cls, model: EditablePredictor, rows: np.ndarray) -> "Trace":
        """Along the paths of these examples' answers, and of the best answers outside the training facts."""
        answers = np.column_stack([rows[:, 3], best_answers(model, rows[:, :3], model.known, _PREDICTIONS)])
        offsets, answers = np.append(0, (answers >= 0).sum(1).cumsum()), answers[answers >= 0]
        with model.answering():
            forks = model.forks(Examples(rows[:, :3].copy(), offsets, answers, answers), with_states=True)
        return cls(forks, torch.full_like(forks.query, -1), len(rows))._choices()

    @staticmethod
    def join(parts: Sequence["Trace"]) -> "Trace":
        starts = np.cumsum([0, *(part.queries for part in parts)]).tolist()
        forks = [
            part.forks._replace(query=part.forks.query + start)
            for part, start in zip(parts, starts, strict=False)
        ]
        return Trace(Forks.join(forks), torch.cat([part.target for part in parts]), starts[-1])

    def take(self, queries: np.ndarray) -> "Trace":
        index = torch.as_tensor(queries, device=self.target.device)
        starts, ends = (torch.searchsorted(self.forks.query, index, right=right) for right in (False, True))
        query, place = spread(ends - starts)
        forks = pick(starts, query) + place
        return Trace(self.forks.take(forks)._replace(query=query), pick(self.target, forks), len(index))

    def wanted(self) -> Tensor:
        """The targets' places in `forks.log_probs`."""
        return self.forks.locate(self.forks.query, self.target)[1]

    def surprise(self, ffn: ExtraFFN, effects: Tensor, outputs: Outputs) -> Tensor:
        """The new answers' mean cross-entropy under the edited model."""
        _, log_probs = _edited(self.forks, ffn, effects, outputs)
        return -pick(log_probs, self.wanted()).sum() / self.queries

    def divergence(self, ffn: ExtraFFN, effects: Tensor, outputs: Outputs) -> Tensor:
        """The KL divergence from the old choices to the new, summed over forks, for the mean query."""
        with torch.no_grad():
            active = ffn.activations(self.forks.states).any(1).nonzero()[:, 0]
        forks = self.forks.take(active)  # the others are unchanged
        totals, log_probs = _edited(forks, ffn, effects, outputs)
        on_branches = forks.log_probs.exp() * (forks.log_probs - log_probs)
        return (on_branches.sum() + (forks.rest.exp() * totals).sum()) / self.queries

    def rival_vectors(self, outputs: Outputs) -> Tensor:
        """The mean output vector of each fork's other branches, by their probabilities, `[forks, width]`."""
        fork, branch = self.forks.branches()
        weights = self.forks.log_probs.double().exp().index_fill(0, self.wanted(), 0)
        weights = weights / pick(sum_by(weights, fork, len(self.target)).clamp_min(1e-300), fork)
        starts = self.forks.size.cumsum(0) - self.forks.size
        return torch.nn.functional.embedding_bag(
            pick(outputs.rows, branch),
            outputs.vectors,
            starts,
            mode="sum",
            per_sample_weights=weights.float(),
        )

    def _choices(self) -> "Trace":
        kept = ((self.forks.size > 1) | self.forks.rest.isfinite()).nonzero()[:, 0]
        return Trace(self.forks.take(kept), pick(self.target, kept), self.queries)


def _edited(forks: Forks, ffn: ExtraFFN, effects: Tensor, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """The forks' `log_totals`, and their branches' new log-probabilities."""
    fork, branch = forks.branches()
    offsets = ffn.offsets(forks.states, effects, fork, pick(outputs.rows, branch))
    totals = log_totals(forks.log_probs, offsets, fork, forks.rest)
    return totals, forks.log_probs + offsets - pick(totals, fork)
