"""The masked predictor: its parts, and how a batch of queries passes through them."""

import json
import math
from contextlib import nullcontext
from dataclasses import asdict
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgflat.graph import Graph, GraphSource, load_graph
from kgflat.graph.queries import Examples
from kgflat.matmul import linear
from kgflat.models.dense import dense_ranks, dense_top_k
from kgflat.models.editable import NEWCOMER_SHARE
from kgflat.models.forks import Forks
from kgflat.models.masked.bert import BertPredictor
from kgflat.models.masked.config import MaskedConfig
from kgflat.models.masked.encoder import Architecture, Encoder
from kgflat.models.masked.layout import ENTITY, RELATION, Layout, Tokens, wording_of
from kgflat.models.masked.prior import Prior
from kgflat.models.masked.vectors import mean_states, mean_words
from kgflat.models.masked.weights import read_backbone, read_checkpoint
from kgflat.ragged import pick
from kgflat.text import Wording

_FIRST_SHARPNESS = 12.0  # before training, a logit is about this times the cosine of two texts
_REFERENCE_ENTITIES = 64  # whose mean state stands for that of all, when an entity is added


class MaskedPredictor(BertPredictor, key="masked"):
    """PT-KGE: one softmax over all entities, whose tokens are both inputs and output vectors."""

    added_entities: Tensor
    added_relations: Tensor

    def __init__(self, graph: Graph, config: MaskedConfig, encoder: Encoder, tokenizer: str) -> None:
        super().__init__(graph, encoder, Layout(tokenizer, config), entities_read=1)
        self.config, width = config, encoder.architecture.width
        self.entities = nn.Parameter(torch.zeros(len(graph.entities), width))
        self.relations = nn.Parameter(torch.zeros(len(graph.relations), width))
        self.entity_bias = nn.Parameter(torch.zeros(len(graph.entities)))
        self.prior = Prior(graph) if config.prior else None
        for name in ("added_entities", "added_relations"):
            self.register_buffer(name, torch.zeros(0, width), persistent=False)
        self._added_wordings: list[Wording] = []

    @classmethod
    def pretrained(
        cls, graph: Graph, config: MaskedConfig, device: torch.device | None = None, progress: bool = False
    ) -> Self:
        """A predictor that has not been trained on this graph yet, and prefers answers of similar text."""
        predictor = cls(graph, config, *read_backbone(config.backbone, config.dropout)).to(device)
        encoder, layout = predictor.encoder, predictor.layout
        wordings = [wording_of(graph, entity) for entity in range(len(graph.entities))]
        with predictor.answering():
            states = mean_states(encoder, layout, wordings, progress)
            centre, length = states.mean(0), encoder.words.norm(dim=1).mean()
            predictor.entities.copy_(length * F.normalize(states - centre))
            predictor.relations.copy_(mean_words(encoder, layout, graph.relation_names))
            gain = _FIRST_SHARPNESS / (length * states.norm(dim=1).mean())
            encoder.head.weight.mul_(gain)
            encoder.head.bias.copy_(-gain * centre)
        return predictor

    @classmethod
    def from_checkpoint(
        cls,
        folder: str | PathLike[str],
        graph: GraphSource,
        *,
        tokenizer: str | PathLike[str] | None = None,
        description_tokens: int = 64,
        relation_tokens: int = 32,
    ) -> Self:
        """Import a `BertForMaskedLM` whose vocabulary is BERT's, then the entities, then the relations.

        Args:
            graph: Its entities and relations must be in the vocabulary's order, which cannot be checked.
            tokenizer: The name or folder of BERT's tokenizer, if the checkpoint's folder has none.
        """
        graph, path = load_graph(graph), Path(folder).expanduser()
        config = MaskedConfig(str(path), description_tokens, relation_tokens, prior=False)
        stored = read_checkpoint(
            path, None if tokenizer is None else fspath(tokenizer), graph, config.dropout
        )
        predictor = cls(graph, config, stored.encoder, stored.tokenizer)
        predictor.entities.data, predictor.relations.data = stored.entities, stored.relations
        predictor.entity_bias.data = stored.entity_bias
        return predictor.eval()

    def log_probs(self, examples: Examples, hide_answers: bool = False) -> Tensor:
        pairs = self.tensor(examples.owners), self.tensor(examples.answers)
        return self._edited(examples.queries, pairs if hide_answers else None)[pairs]

    def top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return dense_top_k(self._edited(queries), allowed, k)

    def ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
        return dense_ranks(self._edited(examples.queries), examples, rivals, cap)

    @property
    def paths(self) -> Tensor:
        return torch.arange(len(self.graph.entities), device=self.device)[:, None]

    def forks(self, examples: Examples, with_states: bool) -> Forks:
        states, log_probs = self._unedited(examples.queries)
        query = torch.arange(len(states), device=self.device)
        return Forks(
            query=query,
            first=torch.zeros_like(query),
            size=torch.full_like(query, log_probs.shape[1]),
            rest=log_probs.new_full((len(query),), -torch.inf),
            states=states if with_states else states[:, :0],
            log_probs=log_probs.flatten(),
        )

    def output_vectors(self) -> tuple[Tensor, Tensor]:
        vectors = torch.cat([self.entities, self.added_entities]) if self._added_wordings else self.entities
        return vectors.detach(), self.paths[:, 0]

    def follow_graph(self) -> None:
        graph, trained = self.graph, len(self.trained_graph.entities)
        wordings = [wording_of(graph, entity) for entity in range(trained, len(graph.entities))]
        vectors = dict(zip(self._added_wordings, self.added_entities, strict=True))
        with self.answering():
            if new := [wording for wording in wordings if wording not in vectors]:
                vectors |= zip(new, self._entity_tokens(new), strict=True)
            names = graph.relation_names[len(self.trained_graph.relations) :]
            self.added_relations = mean_words(self.encoder, self.layout, names)
            self.added_entities = torch.cat([self.entities[:0], *(vectors[w][None] for w in wordings)])
        self._added_wordings = wordings

    def _entity_tokens(self, wordings: list[Wording]) -> Tensor:
        """As `pretrained` makes them, but round the centre of the encoder as it is now."""
        trained = len(self.entities)
        sample = range(0, trained, math.ceil(trained / _REFERENCE_ENTITIES))
        reference = [wording_of(self.trained_graph, entity) for entity in sample]
        centre = mean_states(self.encoder, self.layout, reference).mean(0)
        length = self.entities[list(sample)].norm(dim=1).mean()
        return length * F.normalize(mean_states(self.encoder, self.layout, wordings) - centre)

    def _edited(self, queries: np.ndarray, hidden: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Log-probabilities `[queries, entities]`, with every offset."""
        (states, logits), fired = self._unedited(queries, hidden), self.fired(queries)
        if self.change is None and fired is None:
            return logits
        if (ffn := self.ffn) is not None:
            logits = logits + linear(ffn(states), self.output_vectors()[0])
        if (patch := self.patch) is not None:
            with patch.on(self.encoder):
                logits = logits + linear(self._states(queries) - states, self.output_vectors()[0])
        if fired is not None:
            logits = logits.index_put((fired.query, fired.branch), fired.offset.float(), accumulate=True)
        return logits.log_softmax(1)

    def _unedited(
        self, queries: np.ndarray, hidden: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """States `[queries, width]` and log-probabilities `[queries, entities]`."""
        states = self._states(queries)
        # Logits in bf16 are good enough to learn from, but would tie by the dozen in a ranking.
        with nullcontext() if self.training else torch.autocast(self.device.type, enabled=False):
            logits = linear(states, self.entities) + self.entity_bias
        if self.prior is not None:
            logits = logits + self.prior(self.tensor(queries), hidden)
        log_probs = logits.log_softmax(1)
        if added := len(self.added_entities):
            share = NEWCOMER_SHARE / len(self.entities)
            log_probs = F.pad(log_probs + math.log1p(-added * share), (0, added), value=math.log(share))
        return states, log_probs

    def _states(self, queries: np.ndarray) -> Tensor:
        owner, ids = Tokens.pack(self.layout.queries(self.graph, queries, self.rewordings), self.device)
        entity, directed, _ = self.tensor(queries).T
        inputs = pick(self.encoder.words, ids.clamp_min(0))
        # In training the entities get a dense gradient as output vectors, and need no second one as inputs.
        inputs[ids == ENTITY] = _look_up(self.entities, self.added_entities, entity, sparse=self.training)
        inputs[ids == RELATION] = _look_up(self.relations, self.added_relations, directed // 2, sparse=False)
        masks = (ids == self.layout.mask).nonzero()[:, 0]
        return self.encoder.read_out(self.encoder(inputs, owner, len(queries), masks))

    def write(self, folder: Path) -> None:
        settings = {"config": asdict(self.config), "architecture": asdict(self.encoder.architecture)}
        (folder / "masked.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")
        (folder / "tokenizer.json").write_text(self.layout.definition, encoding="utf-8")
        safetensors.torch.save_file(self.state_dict(), folder / "weights.safetensors")

    @classmethod
    def read(cls, folder: Path, graph: Graph) -> Self:
        settings: dict[str, Any] = json.loads((folder / "masked.json").read_bytes())
        config = MaskedConfig(**settings["config"])
        encoder = Encoder(Architecture(**settings["architecture"]), config.dropout)
        predictor = cls(graph, config, encoder, (folder / "tokenizer.json").read_text(encoding="utf-8"))
        predictor.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"), assign=True)
        return predictor


def _look_up(trained: Tensor, added: Tensor, index: Tensor, sparse: bool) -> Tensor:
    """Rows of the two tables as if they were one, which would take long to join."""
    rows = F.embedding(index.clamp_max(len(trained) - 1), trained, sparse=sparse)
    is_added = index >= len(trained)
    return rows.index_put((is_added,), added[index[is_added] - len(trained)])
