"""What the frozen model computes below the extra FFN: all that the losses need of it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgflat.graph.queries import Examples
from kgflat.models.editable import EditablePredictor
from kgflat.models.forks import Forks
from kgflat.models.patch import Patch
from kgflat.ragged import pick, spread, sum_by
from kgflat.ranking import best_answers
from kgflat.text import Wording

_PREDICTIONS = 3  # whose paths a locality query's trace has, beside its answer's


class Outputs(NamedTuple):
    """A predictor with its `output_vectors`.

    Attributes:
        vectors: `[outputs, width]`. A branch's offset is its vector times the extra FFN's output.
        rows: Each branch's row among them, `[branches]`.
    """

    model: EditablePredictor
    vectors: Tensor
    rows: Tensor

    @classmethod
    def of(cls, model: EditablePredictor) -> Outputs:
        """Read them from the model."""
        return cls(model, *model.output_vectors())


class Trace(NamedTuple):
    """The forks at which some queries have a choice, with the branch that an edit wants at each."""

    forks: Forks
    target: Tensor  # [forks]; -1 for a locality query
    rows: np.ndarray  # [queries, 3 + answers]: each query, the answers whose paths were traced, then -1
    rewordings: Mapping[int, Wording]  # under which they were

    @property
    def queries(self) -> int:
        """How many were traced."""
        return len(self.rows)

    @classmethod
    def of_edits(cls, model: EditablePredictor, edits: np.ndarray) -> Trace:
        """Along the new answers' paths.

        Where answers do not compete, no other falls as the new one rises. The old answer and the best guess
        are then traced too, to be called false, which is their forks' second branch.
        """
        rows = edits[:, :4]
        if not model.answers_compete:
            rows = np.column_stack([edits, best_answers(model, edits[:, :3].copy(), model.known, 1)])
        with model.answering():
            forks = model.forks(_examples(rows), with_states=True)
        paths = model.paths[model.tensor(edits[:, 3].copy())]
        query, depth = (paths >= 0).nonzero().T
        target = (forks.first + 1).index_put(
            (forks.locate(query, paths[query, depth])[0],), paths[query, depth]
        )
        kept = _choices(forks)
        return cls(forks.take(kept), pick(target, kept), rows, model.rewordings)

    @classmethod
    def of_locality(cls, model: EditablePredictor, rows: np.ndarray) -> Trace:
        """Along the paths of these examples' answers, and of the best answers outside the training facts."""
        rows = np.column_stack([rows, best_answers(model, rows[:, :3], model.known, _PREDICTIONS)])
        with model.answering():
            forks = model.forks(_examples(rows), with_states=True)
        forks = forks.take(_choices(forks))
        return cls(forks, torch.full_like(forks.query, -1), rows, {})

    @staticmethod
    def join(parts: Sequence[Trace]) -> Trace:
        """One trace of all their queries, in their order."""
        starts = np.cumsum([0, *(part.queries for part in parts)]).tolist()
        forks = [
            part.forks._replace(query=part.forks.query + start)
            for part, start in zip(parts, starts, strict=False)
        ]
        target = torch.cat([part.target for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        rewordings = {entity: wording for part in parts for entity, wording in part.rewordings.items()}
        return Trace(Forks.join(forks), target, rows, rewordings)

    def states_under(self, patch: Patch, model: EditablePredictor) -> Tensor:
        """The same forks' states from the patched network, differentiably."""
        own = {
            entity: self.rewordings[entity] for entity in self.rewordings.keys() & self.rows[:, 0].tolist()
        }
        with model.reworded(own):
            return model.patched_states(_examples(self.rows), self.forks, patch)

    def take(self, queries: np.ndarray) -> Trace:
        """The trace of the queries at these indices."""
        index = torch.as_tensor(queries, device=self.target.device)
        starts, ends = (torch.searchsorted(self.forks.query, index, right=right) for right in (False, True))
        query, place = spread(ends - starts)
        forks = pick(starts, query) + place
        return Trace(
            self.forks.take(forks)._replace(query=query),
            pick(self.target, forks),
            self.rows[queries],
            self.rewordings,
        )

    def wanted(self) -> Tensor:
        """The targets' places in `forks.log_probs`."""
        return self.forks.locate(self.forks.query, self.target)[1]

    def rival_vectors(self, outputs: Outputs) -> Tensor:
        """The mean output vector of each fork's other branches, by their probabilities, `[forks, width]`."""
        fork, branch = self.forks.branches()
        weights = self.forks.log_probs.double().exp().index_fill(0, self.wanted(), 0)
        weights = weights / pick(sum_by(weights, fork, len(self.target)).clamp_min(1e-300), fork)
        return torch.nn.functional.embedding_bag(
            pick(outputs.rows, branch),
            outputs.vectors,
            self.forks.starts(),
            mode="sum",
            per_sample_weights=weights.float(),
        )


def _examples(rows: np.ndarray) -> Examples:
    offsets, answers = np.append(0, (rows[:, 3:] >= 0).sum(1).cumsum()), rows[:, 3:][rows[:, 3:] >= 0]
    return Examples(rows[:, :3].copy(), offsets, answers, answers)


def _choices(forks: Forks) -> Tensor:
    """No offset can change a fork that has only one way on."""
    return ((forks.size > 1) | forks.rest.isfinite()).nonzero()[:, 0]
