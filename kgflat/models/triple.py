"""FT-KGE, or KG-BERT (Yao and others, 2019): a BERT that says whether the text of a whole fact is true."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.errors import KGFlatError, require_range
from kgflat.graph import Graph
from kgflat.graph.queries import Examples
from kgflat.models.dense import dense_ranks, dense_top_k
from kgflat.models.forks import Forks
from kgflat.models.masked.bert import BertPredictor
from kgflat.models.masked.config import MaskedConfig
from kgflat.models.masked.encoder import Architecture, Encoder
from kgflat.models.masked.layout import Layout, Tokens
from kgflat.models.masked.weights import read_backbone
from kgflat.models.predictor import LinkPredictor
from kgflat.ragged import pick

_FACTS_AT_ONCE = 256
_FIRST_STAGE, _TAUGHT = "first-stage", "taught.safetensors"


@dataclass(frozen=True)
class TripleConfig:
    """The settings of a triple-scoring predictor.

    Args:
        backbone: A BERT, DistilBERT or MiniLM, by its name on the Hugging Face hub or its folder.
        description_tokens: How much of each entity's description is read.
        relation_tokens: How much of a relation's name is read, from its end.
        dropout: BERT's own dropout rate.
        rerank: A run on the same graph, whose best answers are the only candidates. It is copied into this
            one. Without it, every query takes a pass through BERT for each entity.
        candidates: How many of those answers.
    """

    backbone: str = MaskedConfig.backbone
    description_tokens: int = 8
    relation_tokens: int = 8
    dropout: float = 0.0
    rerank: str | None = None
    candidates: int = 40

    def __post_init__(self) -> None:
        require_range(1, None, candidates=self.candidates)
        self.reading()

    def reading(self) -> MaskedConfig:
        return MaskedConfig(self.backbone, self.description_tokens, self.relation_tokens, False, self.dropout)


class TriplePredictor(BertPredictor, key="triple"):
    """A score is the log-probability that one fact is true, so a query's answers do not sum to one.

    To an editor, each answer is a fork of its own. Branch `2 * answer` says true, and the next says false.
    """

    answers_compete = False

    def __init__(
        self,
        graph: Graph,
        config: TripleConfig,
        encoder: Encoder,
        tokenizer: str,
        first_stage: LinkPredictor | None,
    ) -> None:
        super().__init__(graph, encoder, Layout(tokenizer, config.reading()), entities_read=2)
        self.config, self.classifier = config, nn.Linear(encoder.architecture.width, 1)
        if first_stage is not None and first_stage.graph.content_hash != graph.content_hash:
            raise KGFlatError(f"the run to rerank, {config.rerank}, was trained on another graph")
        self.first_stage = first_stage

    @classmethod
    def pretrained(cls, graph: Graph, config: TripleConfig) -> Self:
        first_stage = (
            None if config.rerank is None else LinkPredictor.load(config.rerank).requires_grad_(False)
        )
        return cls(graph, config, *read_backbone(config.backbone, config.dropout), first_stage).train()

    @property
    def rank_limit(self) -> int | None:
        if self.first_stage is None:
            return None
        return min(self.config.candidates, self.first_stage.rank_limit or self.config.candidates)

    @property
    def candidates_ranked(self) -> str:
        if self.first_stage is None:
            return super().candidates_ranked
        return f"the top {self.rank_limit} of a {self.first_stage.key} model"

    def logits(self, rows: np.ndarray) -> Tensor:
        """Of examples `[examples, 4]`."""
        parts = [self.classifier.bias[:0]]
        for some in (rows[start : start + _FACTS_AT_ONCE] for start in range(0, len(rows), _FACTS_AT_ONCE)):
            # With no other term in the logit, a patch's offset is the patched network's own output.
            if (patch := self.patch) is None:
                states = self._states(some)
            else:
                with patch.on(self.encoder):
                    states = self._encode(some)
            parts.append(self._classify(states if (ffn := self.ffn) is None else states + ffn(states)))
        return torch.cat(parts)

    def log_probs(self, examples: Examples, hide_answers: bool = False) -> Tensor:
        return F.logsigmoid(
            self.logits(np.column_stack([examples.queries[examples.owners], examples.answers]))
        )

    def top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
        allowed = self._candidates(queries, allowed, self.rank_limit)
        entities, logits = dense_top_k(self._table(queries, allowed), allowed, k)
        return entities, F.logsigmoid(logits)

    def ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
        limit, cells = self.rank_limit, (self.tensor(examples.owners), self.tensor(examples.answers))
        # The answer takes one of the candidates' places, if the first stage gives it one.
        ranked = self._candidates(examples.queries, rivals, limit and limit - 1)
        scored = ranked.index_put(cells, ranked.new_ones(()))
        ranks = dense_ranks(self._table(examples.queries, scored), examples, ranked, cap)
        if self.first_stage is None or limit is None:
            return ranks
        missed = (self.first_stage.ranks(examples, rivals, limit) > limit) & ~self._taught(examples.queries)[
            cells
        ]
        return ranks.masked_fill(missed, (cap or limit) + 1)

    @property
    def paths(self) -> Tensor:
        return 2 * torch.arange(len(self.graph.entities), device=self.device)[:, None]

    def forks(self, examples: Examples, with_states: bool) -> Forks:
        pairs = np.unique(np.column_stack([examples.owners, examples.answers]), axis=0)
        states = self._states(np.column_stack([examples.queries[pairs[:, 0]], pairs[:, 1]]))
        logits, (query, answer) = self._classify(states), self.tensor(pairs).T.contiguous()
        return Forks(
            query=query,
            first=2 * answer,
            size=torch.full_like(query, 2),
            rest=torch.full_like(logits, -torch.inf),
            states=states if with_states else states[:, :0],
            log_probs=F.logsigmoid(torch.stack([logits, -logits], dim=1)).flatten(),
        )

    def output_vectors(self) -> tuple[Tensor, Tensor]:
        half = self.classifier.weight.detach() / 2
        return torch.cat([half, -half]), torch.arange(2 * len(self.graph.entities), device=self.device) % 2

    def follow_graph(self) -> None:
        """Only slots add to the graph, and this predictor takes none."""

    def _states(self, rows: np.ndarray) -> Tensor:
        if not self.remembers:
            return self._encode(rows)
        kept = self.remembered("states", self.as_read(rows), lambda new: zip(self._encode(rows[new])))
        return torch.stack([state for (state,) in kept])

    def _encode(self, rows: np.ndarray) -> Tensor:
        """Each fact's first state, `[examples, width]`."""
        owner, ids = Tokens.pack(self.layout.facts(self.graph, rows, self.rewordings), self.device)
        firsts = torch.searchsorted(owner, torch.arange(len(rows), device=self.device))
        return self.encoder(pick(self.encoder.words, ids), owner, len(rows), firsts).float()

    def _classify(self, states: Tensor) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return self.classifier(states)[:, 0]

    def _taught(self, queries: np.ndarray) -> Tensor:
        """The answers that edits gave, `[queries, entities]`. The first stage has not heard of them."""
        query, edit = (queries[:, None] == self.taught[:, :3]).all(2).nonzero()
        taught = np.zeros((len(queries), len(self.graph.entities)), dtype=bool)
        taught[query, self.taught[edit, 3]] = True
        return self.tensor(taught)

    def _candidates(self, queries: np.ndarray, allowed: Tensor, count: int | None) -> Tensor:
        if self.first_stage is None or count is None:
            return allowed
        best = self.first_stage.top_k(queries, allowed, max(1, count))[0][:, :count]
        # A -1 marks the extra last column.
        offered = F.pad(torch.zeros_like(allowed), (0, 1)).scatter_(1, best % (allowed.shape[1] + 1), True)
        return offered[:, :-1] | (allowed & self._taught(queries))

    def _table(self, queries: np.ndarray, scored: Tensor) -> Tensor:
        """Logits `[queries, entities]` where `scored`. Log-probabilities near one would all tie."""
        query, entity = scored.nonzero().T.cpu().numpy()
        logits = self.logits(np.column_stack([queries[query], entity]))
        return torch.full(scored.shape, -torch.inf, device=self.device).masked_scatter(scored, logits)

    def write(self, folder: Path) -> None:
        settings = {"config": asdict(self.config), "architecture": asdict(self.encoder.architecture)}
        (folder / "triple.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")
        (folder / "tokenizer.json").write_text(self.layout.definition, encoding="utf-8")
        safetensors.torch.save_file(self._own().state_dict(), folder / "weights.safetensors")
        if self.first_stage is not None:
            self.first_stage.save(folder / _FIRST_STAGE)

    @classmethod
    def read(cls, folder: Path, graph: Graph) -> Self:
        settings: dict[str, Any] = json.loads((folder / "triple.json").read_bytes())
        config = TripleConfig(**settings["config"])
        encoder = Encoder(Architecture(**settings["architecture"]), config.dropout)
        first_stage = None if config.rerank is None else LinkPredictor.load(folder / _FIRST_STAGE)
        predictor = cls(
            graph, config, encoder, (folder / "tokenizer.json").read_text(encoding="utf-8"), first_stage
        )
        predictor._own().load_state_dict(
            safetensors.torch.load_file(folder / "weights.safetensors"), assign=True
        )
        return predictor

    def write_edits(self, folder: Path) -> None:
        super().write_edits(folder)
        if len(self.taught):
            safetensors.numpy.save_file({"examples": np.ascontiguousarray(self.taught)}, folder / _TAUGHT)

    def read_edits(self, folder: Path) -> None:
        super().read_edits(folder)
        if (folder / _TAUGHT).exists():
            self.taught = safetensors.numpy.load_file(folder / _TAUGHT)["examples"]

    def _own(self) -> nn.Module:
        return nn.ModuleDict({"encoder": self.encoder, "classifier": self.classifier})
