"""Predictors that score every entity at once, and so need no search."""

import json
from abc import abstractmethod
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.graph import Graph
from kgflat.graph.queries import Examples
from kgflat.models.predictor import LinkPredictor
from kgflat.ragged import Grid, pick, sort_key
from kgflat.search import TIE

_PASSES_PER_SORT = 64  # over a row of scores, that take as long as sorting it


class DensePredictor(LinkPredictor):
    """The short way to a backbone of one's own: implement `logits`.

    The constructor takes the graph, and then the `--model.settings` in JSON's types.
    """

    @abstractmethod
    def logits(self, entity: Tensor, relation: Tensor, tick: Tensor) -> Tensor:
        """`[queries, entities]`. A relation is twice its index, plus one where the head is asked for."""

    def log_probs(self, examples: Examples, hide_answers: bool = False) -> Tensor:
        return self._scores(examples.queries)[self.tensor(examples.owners), self.tensor(examples.answers)]

    def top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return dense_top_k(self._scores(queries), allowed, k)

    def ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
        return dense_ranks(self._scores(examples.queries), examples, rivals, cap)

    def ffn_sites(self) -> dict[str, nn.Module]:
        return {}

    def write(self, folder: Path) -> None:
        (folder / "settings.json").write_text(json.dumps(self.settings), encoding="utf-8")
        # cuDNN keeps a recurrent layer's weights in one block, which safetensors refuses. Ties are kept.
        weights = self.state_dict(keep_vars=True)
        copies = {id(weight): weight.detach().cpu() for weight in weights.values()}
        on_cpu: Any = SimpleNamespace(state_dict=lambda: {name: copies[id(w)] for name, w in weights.items()})
        safetensors.torch.save_model(on_cpu, str(folder / "weights.safetensors"))

    @classmethod
    def read(cls, folder: Path, graph: Graph) -> Self:
        settings: dict[str, Any] = json.loads((folder / "settings.json").read_bytes())
        predictor = cls.create(graph, settings)
        safetensors.torch.load_model(predictor, folder / "weights.safetensors")
        return predictor

    def _scores(self, queries: np.ndarray) -> Tensor:
        with torch.autocast(
            self.device.type, enabled=self.training and torch.is_autocast_enabled(self.device.type)
        ):
            return self.logits(*self.tensor(queries).T).float().log_softmax(1)


def dense_top_k(
    scores: Tensor, allowed: Tensor, k: int, places: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`LinkPredictor.top_k` from scores `[queries, entities]`. `places` `[entities]` order equal scores."""
    scores, found = scores.masked_fill(~allowed, -torch.inf), min(k, scores.shape[1])
    entities = (scores if places is None else sort_key(scores, places)).topk(found).indices
    scores = F.pad(scores.gather(1, entities), (0, k - found), value=-torch.inf)
    return F.pad(entities, (0, k - found)).masked_fill(scores == -torch.inf, -1), scores


def dense_ranks(scores: Tensor, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
    """`LinkPredictor.ranks` from the same."""
    owners, answers = (
        torch.as_tensor(part, device=scores.device) for part in (examples.owners, examples.answers)
    )
    count = _ranks_by_sorting if len(answers) > _PASSES_PER_SORT * len(scores) else _ranks_by_comparing
    ranks = count(scores, rivals, owners, answers)
    return ranks if cap is None else ranks.clamp_max(cap + 1)


def _ranks_by_comparing(scores: Tensor, rivals: Tensor, owners: Tensor, answers: Tensor) -> Tensor:
    ranks = []
    for query, answer in zip(owners.split(len(scores)), answers[:, None].split(len(scores)), strict=True):
        rows = pick(scores, query)
        ahead = ~(rows < rows.gather(1, answer) - TIE) & pick(rivals, query)  # so a NaN is never first
        ranks.append(ahead.scatter_(1, answer, True).sum(1, dtype=torch.int32).long())
    return torch.cat(ranks)


def _ranks_by_sorting(scores: Tensor, rivals: Tensor, owners: Tensor, answers: Tensor) -> Tensor:
    """The same for a hub, whose answers would each take a pass over all entities."""
    bar, asked = scores[owners, answers] - TIE, Grid.of_lists(owners, len(scores))
    # Whatever is no rival, or NaN, is never counted as behind.
    rising = scores.masked_fill(~rivals | scores.isnan(), torch.inf).sort().values
    behind = asked.unpad(torch.searchsorted(rising, asked.pad(bar.masked_fill(bar.isnan(), -torch.inf))))
    return 1 + rivals.sum(1)[owners] - behind - rivals[owners, answers].long()
