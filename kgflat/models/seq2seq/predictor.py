"""The seq2seq predictor: its parts, and how a batch of queries passes through them."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kgflat.evidence import Evidence, Traits
from kgflat.evidence.model import Verdict
from kgflat.graph import Graph
from kgflat.graph.queries import Examples
from kgflat.models.editable import EditablePredictor
from kgflat.models.forks import Forks
from kgflat.models.patch import Patch
from kgflat.models.seq2seq import searching
from kgflat.models.seq2seq.backbone import Backbone, Memory
from kgflat.models.seq2seq.config import Seq2SeqConfig
from kgflat.models.seq2seq.offsets import Offsets
from kgflat.models.seq2seq.preparing import prepare
from kgflat.models.seq2seq.prior import Prior, evidence_scores, hidden_mass, read_evidence
from kgflat.models.seq2seq.scorer import Scorer
from kgflat.models.seq2seq.spans import Speller
from kgflat.models.seq2seq.tree_decoder import TreeDecoder, TwinDecoder
from kgflat.ragged import pick, sum_by
from kgflat.scoped import Scoped
from kgflat.search import Search, Subtotals, Trie
from kgflat.sizes import is_large
from kgflat.text import PROMPTS, QueryLayout, TextTokenizer, Tokens, Wording
from kgflat.text.packed import pack

_TRUST = Scoped[float]("trust")  # stands in for a predictor's own


class Seq2SeqPredictor(EditablePredictor, key="seq2seq"):
    """Answers a query by decoding entity codes with a T5, on top of the evidence if there is any."""

    trust: Tensor
    added_prompts: Tensor  # those of the relations that edits added

    def __init__(
        self,
        graph: Graph,
        config: Seq2SeqConfig,
        backbone: Backbone,
        tokenizer: TextTokenizer,
        spans: tuple[Tensor, Tensor],
        trie: Trie,
        traits: Traits | None,
    ) -> None:
        super().__init__(graph)
        self.config, self.backbone, self.tokenizer, self.trie = config, backbone, tokenizer, trie
        self.layout = QueryLayout(graph, tokenizer, *spans, prompts=config.soft_prompts)
        self._trained_trie, self._trained_layout = trie, self.layout
        self._speller, relations = Speller(tokenizer, config), len(graph.relations)
        self.register_buffer("added_prompts", torch.empty(0, backbone.width), persistent=False)
        self.prompts = nn.Parameter(torch.zeros(PROMPTS * relations * config.soft_prompts, backbone.width))
        self.traits, self.evidence = traits, None
        if config.evidence:
            sizes, temporal = (len(graph.entities), relations), graph.timeline is not None
            self.evidence = Evidence(graph.train, *sizes, temporal, traits, bool(config.embedding_evidence))
        # Beside the evidence the network has a trained weight, of which answers use the share that validation
        # trusts. Where either is zero, the network is not run at all.
        self.network_weight = nn.Parameter(torch.zeros(()), requires_grad=config.evidence)
        self.register_buffer("trust", torch.ones(()))

    @classmethod
    def pretrained(cls, graph: Graph, config: Seq2SeqConfig) -> Self:
        """A predictor for this graph that has not been trained on it yet."""
        config = config.adapted_to(graph)
        backbone, tokenizer = Backbone.pretrained(config.backbone, config.decoder_layers, config.dropout)
        config = replace(config, decoder_layers=len(backbone.decoder))
        prepared = prepare(graph, config, tokenizer, backbone.embeddings.data)
        predictor = cls(graph, config, backbone, tokenizer, *prepared)
        predictor.prompts.data = predictor._first_prompts()
        return predictor

    def _first_prompts(self) -> Tensor:
        """The mean of each relation's words, which is all that a relation without facts will ever have."""
        relation, ids = (part.to(self.device) for part in self.layout.relation_tokens())
        sums = sum_by(self.backbone.embeddings.data[ids], relation, len(self.graph.relations))
        counts = relation.bincount(minlength=len(sums)).clamp_min(1)
        return (sums / counts[:, None]).repeat_interleave(PROMPTS * self.config.soft_prompts, dim=0)

    @property
    def search(self) -> Search:
        """How answers are found. It may be set on a trained model."""
        return self.config.search

    @search.setter
    def search(self, search: Search) -> None:
        self.config = replace(self.config, search=search)

    @property
    def rank_limit(self) -> int | None:
        return None if self.search.method == "exact" else self.search.beams

    def log_probs(self, examples: Examples, hide_answers: bool = False) -> Tensor:
        query, answers = self.tensor(examples.owners), self.tensor(examples.answers)
        if hide_answers and self.evidence is not None:
            # The network reads a query once, but each answer has its own evidence, without that one fact.
            scorer = self.scorer(examples.queries, hidden=(query, answers))
            row = torch.arange(len(query), device=self.device)
        else:
            scorer, row = self.scorer(examples.queries), query
        return scorer.log_probs(scorer.decode_paths(query, row, answers))

    def log_probs_by_trust(self, examples: Examples, trusts: Tensor) -> Tensor:
        """`log_probs` for each of these values of `trust`, `[trusts, examples]`, from one network pass."""
        query = self.tensor(examples.owners)
        with _TRUST.given(self, 1.0):
            scorer = self.scorer(examples.queries)
        paths = scorer.decode_paths(query, query, self.tensor(examples.answers))
        return torch.stack(
            [scorer.reweighted(trust * self.network_weight).log_probs(paths) for trust in trusts]
        )

    def top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return self.budgeted_top_k(queries, allowed, k)[:2]

    def budgeted_top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        entities, scores, cut_short = searching.top_k(self, queries, allowed, k)
        return entities, scores, cut_short

    def ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
        return self.budgeted_ranks(examples, rivals, cap)[0]

    def budgeted_ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> tuple[Tensor, Tensor]:
        ranks, cut_short = searching.ranks(self, examples, rivals, cap)
        return ranks, cut_short

    def batch_size(self, results: int | None) -> int:
        return min(super().batch_size(results), searching.batch_size(self, results))

    @property
    def needs_search(self) -> bool:
        """False where `evidence_scores` is the whole answer."""
        changed = self.ffn is not None or self.patch is not None
        return self.search.method != "exact" or self.uses_network or self.training or changed

    def evidence_scores(self, queries: np.ndarray) -> Tensor:
        """`[queries, entities]`, with the slots' offsets."""
        verdict, fired = self._verdict(queries), self.fired(queries)
        scores = evidence_scores(verdict, len(self.revision.entities))
        if fired is None:
            return scores
        edited, query = fired.query.unique(return_inverse=True)
        prior = self._prior_of(Verdict(*(pick(part, edited) for part in verdict)))
        offsets = Offsets(len(edited), fired._replace(query=query), None, None)
        scorer = self._scorer(len(edited), None, prior, offsets=offsets)
        below_branch = self.trie.order[self.trie.start[fired.branch]]
        return scores.index_add_(
            0, edited, scorer.entity_shifts(scorer.decode_paths(query, query, below_branch))
        )

    def ffn_sites(self) -> dict[str, nn.Module]:
        stacks = {"encoder": self.backbone.encoder, "decoder": self.backbone.decoder}
        return {
            f"{side}.{i}": block.layer[-1] for side, stack in stacks.items() for i, block in enumerate(stack)
        }

    @property
    def network(self) -> nn.Module:
        return self.backbone

    @property
    def paths(self) -> Tensor:
        return self.trie.paths[:, 1:]

    def forks(self, examples: Examples, with_states: bool) -> Forks:
        query, answers = self.tensor(examples.owners), self.tensor(examples.answers)
        scorer = self.scorer(examples.queries, edited=False, with_states=with_states)
        return scorer.forks(scorer.decode_paths(query, query, answers), with_states)

    def patched_states(self, examples: Examples, forks: Forks, patch: Patch) -> Tensor:
        # The states need neither the evidence nor any logit.
        queries, query = examples.queries, self.tensor(examples.owners)
        memory = self._memory(queries) if patch.is_within("decoder") else None
        with patch.on(self.backbone):
            decoder = TreeDecoder(self.backbone, memory or self._encode(queries))
            paths = self._scorer(len(queries), decoder).decode_paths(
                query, query, self.tensor(examples.answers)
            )
        assert paths.states is not None
        traced = (paths.fork_row << 32) + self.trie.child_offsets[paths.fork_node]
        return pick(
            paths.states, paths.fork_state[torch.searchsorted(traced, (forks.query << 32) + forks.first)]
        )

    def output_vectors(self) -> tuple[Tensor, Tensor]:
        ((vectors, rows),) = self.remembered("outputs", [()], lambda _: [self._output_vectors()])
        return vectors, rows

    def _output_vectors(self) -> tuple[Tensor, Tensor]:
        head = self.backbone.output_table.detach()
        tokens, rows = self.trie.token.unique(return_inverse=True)
        has_vector = (tokens >= 0) & (tokens < len(head))  # neither the root nor an added entity
        return pick(head, tokens * has_vector) * (self.backbone.output_scale * has_vector[:, None]), rows

    def wordings(self, entities: Sequence[int]) -> list[Wording]:
        names, descriptions = self.graph.entity_names, self.graph.entity_descriptions
        return self._speller.wordings([names[e] for e in entities], [descriptions[e] for e in entities])

    def input_vectors(self, wordings: Sequence[Wording]) -> list[Tensor]:
        ids, lengths = pack(self._speller.entities(wordings))
        return list(pick(self.backbone.embeddings.detach(), ids.to(self.device)).split(lengths.tolist()))

    def follow_graph(self) -> None:
        entities = range(len(self.trained_graph.entities), len(self.graph.entities))
        relations = self._speller.relations(self.graph.relation_names[len(self.trained_graph.relations) :])
        spans = self._speller.entities(self.wordings(entities))
        self.layout = self._trained_layout.grown(self.graph, spans, relations)
        self.added_prompts = self._first_prompts()[len(self.prompts) :]
        # Each added entity's code is one token of its own, past the vocabulary.
        tokens = len(self.backbone.embeddings) + torch.arange(len(entities), device=self.device)
        self.trie = self._trained_trie.extended(tokens) if entities else self._trained_trie

    @property
    def has_evidence(self) -> bool:
        return self.evidence is not None

    @property
    def uses_network(self) -> bool:
        return self.evidence is None or bool(self._trusted_weight != 0)

    def evidence_alone(self) -> AbstractContextManager[None]:
        return _TRUST.given(self, 0.0) if self.has_evidence else super().evidence_alone()

    @property
    def _trusted_weight(self) -> Tensor:
        return self.network_weight * self._trust_in_force

    @property
    def _trust_in_force(self) -> Tensor:
        return self.trust if (trust := _TRUST.of(self)) is None else torch.full_like(self.trust, trust)

    def embed(self, tokens: Tokens) -> Tensor:
        """The encoder's input vectors, `[tokens, width]`."""
        words = self.backbone.embed(tokens.ids.clamp_min(0))
        is_prompt = (tokens.ids < 0).nonzero()[:, 0]
        prompts = torch.cat([self.prompts, self.added_prompts]) if len(self.added_prompts) else self.prompts
        return words.index_copy(0, is_prompt, pick(prompts, -1 - tokens.ids[is_prompt]))

    def visible(self, tokens: Tokens) -> Tensor:
        """Which input positions seq2seq dropout leaves to be attended to, `[tokens]`."""
        rate = self.config.seq2seq_dropout if self.training else 0.0
        return ~tokens.is_text | (torch.rand(len(tokens.ids), device=self.device) >= rate if rate else True)

    def scorer(
        self,
        queries: np.ndarray,
        wanted: Tensor | None = None,
        hidden: tuple[Tensor, Tensor] | None = None,
        edited: bool = True,
        with_states: bool = False,
    ) -> Scorer:
        """`hidden` are a query's index and an answer for each of the scorer's rows, as in training."""
        prior, decoder, offsets = self._prior(queries, hidden), None, None
        fired, change = (self.fired(queries), self.ffn or self.patch) if edited else (None, None)
        if fired is not None or change is not None:
            offsets = Offsets(len(queries), fired, change, None if change is None else self.output_vectors())
        if prior is None or self.training or with_states or change is not None or prior.network_weight:
            decoder = self._decoder(queries, change if isinstance(change, Patch) else None)
        return self._scorer(len(queries), decoder, prior, wanted, offsets)

    def _scorer(
        self,
        queries: int,
        decoder: TreeDecoder | None,
        prior: Prior | None = None,
        wanted: Tensor | None = None,
        offsets: Offsets | None = None,
    ) -> Scorer:
        return Scorer(
            self.trie,
            self.backbone,
            decoder,
            prior,
            queries=queries,
            end_token=self.tokenizer.end_of_answer,
            over_vocabulary=self.config.objective == "vocabulary",
            wanted=wanted,
            offsets=offsets,
            newcomers=len(self.revision.entities),
        )

    def _decoder(self, queries: np.ndarray, patch: Patch | None) -> TreeDecoder:
        memory = self._memory(queries)
        if patch is None:
            return TreeDecoder(self.backbone, memory)
        with patch.on(self.backbone):
            patched = TreeDecoder(
                self.backbone, memory if patch.is_within("decoder") else self._encode(queries)
            )
        return TwinDecoder(self.backbone, memory, patched, patch)

    def _memory(self, queries: np.ndarray) -> Memory:
        if not self.remembers:
            return self._encode(queries)
        kept = self.remembered(
            "memory", self.as_read(queries), lambda new: zip(self._encode(queries[new]).split())
        )
        return Memory.join([states for (states,) in kept])

    def _encode(self, queries: np.ndarray) -> Memory:
        layout = self.layout
        if self.rewordings:
            spans = self._speller.entities(list(self.rewordings.values()))
            layout = layout.reworded(dict(zip(self.rewordings, spans, strict=True)))
        tokens = Tokens(*(field.to(self.device) for field in layout(queries)))
        return self.backbone.encode(self.embed(tokens), tokens.query, len(queries), self.visible(tokens))

    def _prior(self, queries: np.ndarray, hidden: tuple[Tensor, Tensor] | None) -> Prior | None:
        if self.evidence is None:
            return None
        if hidden is not None:
            below = hidden_mass(self.evidence, self.trie, self.tensor(queries), *hidden, self.training)
            return Prior(below, self.network_weight, None)
        return self._prior_of(self._verdict(queries))

    def _prior_of(self, verdict: Verdict) -> Prior:
        return Prior(Subtotals(self.trie, verdict.mass), self._trusted_weight, verdict.known)

    def _verdict(self, queries: np.ndarray) -> Verdict:
        def read(rows: np.ndarray) -> Verdict:
            assert self.evidence is not None
            is_grown = self.graph is not self.trained_graph
            return read_evidence(self.evidence, self.tensor(rows), len(self.graph.entities), is_grown)

        if not self.remembers:
            return read(queries)
        keys = list(map(tuple, queries.tolist()))
        kept = self.remembered("evidence", keys, lambda new: zip(*read(queries[new]), strict=True))
        return Verdict(*map(torch.stack, zip(*kept, strict=True)))

    def write(self, folder: Path) -> None:
        settings = {"config": asdict(self.config), "architecture": self.backbone.architecture}
        (folder / "seq2seq.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")
        (folder / "tokenizer.json").write_text(self.tokenizer.definition, encoding="utf-8")
        (folder / "codes.marisa").write_bytes(self._trained_trie.codes.tobytes())
        spans = {"ids": self._trained_layout.ids, "lengths": self._trained_layout.lengths}
        safetensors.torch.save_file(spans, folder / "spans.safetensors")
        if self.traits is not None:
            traits = {name: array for name, array in self.traits._asdict().items() if array is not None}
            safetensors.torch.save_file(traits, folder / "traits.safetensors")
        weights = self.state_dict() | {"trust": self._trust_in_force}  # what is saved answers as we do now
        safetensors.torch.save_file(weights, folder / "weights.safetensors")

    @classmethod
    def read(cls, folder: Path, graph: Graph) -> Self:
        settings: dict[str, Any] = json.loads((folder / "seq2seq.json").read_bytes())
        config = Seq2SeqConfig(**settings["config"] | {"search": Search(**settings["config"]["search"])})
        spans = safetensors.torch.load_file(folder / "spans.safetensors")
        compares_text = config.evidence and config.text_evidence
        predictor = cls(
            graph,
            config,
            Backbone(settings["architecture"], config.dropout),
            TextTokenizer((folder / "tokenizer.json").read_text(encoding="utf-8")),
            (spans["ids"], spans["lengths"]),
            Trie.from_bytes((folder / "codes.marisa").read_bytes()),
            Traits(**safetensors.torch.load_file(folder / "traits.safetensors")) if compares_text else None,
        )
        predictor.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"), assign=True)
        if is_large(len(graph.entities)):
            _ = predictor.known  # takes seconds, which would otherwise fall on the first query
        return predictor
