"""The seq2seq predictor: its parts, and how a batch of queries passes through them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kgflat.evidence import Evidence, Traits
from kgflat.graph import Graph
from kgflat.graph.queries import Examples
from kgflat.models.editable import EditablePredictor
from kgflat.models.forks import Forks
from kgflat.models.patch import Patch
from kgflat.models.seq2seq.backbone import Backbone, Memory
from kgflat.models.seq2seq.config import Seq2SeqConfig
from kgflat.models.seq2seq.offsets import Offsets
from kgflat.models.seq2seq.preparing import prepare
from kgflat.models.seq2seq.scorer import Prior, Scorer
from kgflat.models.seq2seq.spans import Speller
from kgflat.models.seq2seq.tree_decoder import TreeDecoder, TwinDecoder
from kgflat.ragged import Grid, pick, sum_by
from kgflat.search import (
    ListedSubtotals,
    Search,
    Subtotals,
    Trie,
    beam_ranks,
    beam_top_k,
    exact_ranks,
    exact_top_k,
)
from kgflat.search.options import NODES_PER_RESULT
from kgflat.sizes import is_large
from kgflat.text import PROMPTS, QueryLayout, TextTokenizer, Tokens, Wording
from kgflat.text.packed import pack

_SEARCH_BYTES = 2**30  # what one batch's decoder cache may take
_RANKED_AT_ONCE = 4096  # answers, whose paths are all decoded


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
            scorer = self._scorer(examples.queries, hidden=(query, answers))
            row = torch.arange(len(query), device=self.device)
        else:
            scorer, row = self._scorer(examples.queries), query
        return scorer.log_probs(scorer.decode_paths(query, row, answers))

    def log_probs_by_trust(self, examples: Examples, trusts: Tensor) -> Tensor:
        """`log_probs` for each of these values of `trust`, `[trusts, examples]`, from one network pass."""
        query = self.tensor(examples.owners)
        with self._trusting(1.0):
            scorer = self._scorer(examples.queries)
        paths = scorer.decode_paths(query, query, self.tensor(examples.answers))
        return torch.stack(
            [scorer.reweighted(trust * self.network_weight).log_probs(paths) for trust in trusts]
        )

    def top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return self.budgeted_top_k(queries, allowed, k)[:2]

    def budgeted_top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        scorer = self._scorer(queries, wanted=allowed)
        if self.search.method == "exact":
            return exact_top_k(scorer, allowed, k, self._budget(k))
        found = beam_top_k(scorer, allowed, k, replace(self.search, beams=max(k, self.search.beams)))
        return *found, allowed.new_zeros(len(queries))

    def ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
        return self.budgeted_ranks(examples, rivals, cap)[0]

    def budgeted_ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> tuple[Tensor, Tensor]:
        exact, owners = self.search.method == "exact", examples.owners
        ranks, cut_short = [], rivals.new_zeros(len(examples))
        size = _RANKED_AT_ONCE if exact else self.batch_size(cap)
        for part in (slice(start, start + size) for start in range(0, len(examples), size)):
            # Each answer gets its own beams, or a query's answers would crowd each other out.
            rows = np.unique(owners[part]) if exact else owners[part]
            query = self.tensor(rows.searchsorted(owners[part]) if exact else np.arange(len(rows)))
            answers, own = self.tensor(examples.answers[part]), rivals[self.tensor(rows)]
            wanted = own.index_put((query, answers), own.new_ones(()))
            scorer = self._scorer(examples.queries[rows], wanted=wanted)
            if exact:
                found, cut_short[part] = exact_ranks(scorer, own, query, answers, cap, self._budget(cap))
            else:
                found = beam_ranks(scorer, wanted, answers, cap or self.search.beams, self.search)
            ranks.append(found)
        return torch.cat(ranks), cut_short

    def _budget(self, results: int | None) -> int | None:
        return self.search.budget(len(self.trained_graph.entities), results)

    def batch_size(self, results: int | None) -> int:
        if self.search.method == "sample" or not self.search.constrained:
            # A query's draws must not depend on its batch, and a free beam has a child for every token.
            return 1
        height, inner_nodes = self.trie.paths.shape[1], len(self.trie) - len(self.graph.entities)
        if self.search.method != "exact":
            nodes = max(self.search.beams, results or 0) * height
        else:
            each = NODES_PER_RESULT if self.config.objective == "trie" else NODES_PER_RESULT * height
            nodes = inner_nodes if results is None else min(inner_nodes, each * results)
            nodes = min(inner_nodes, self._budget(results) or nodes)
        node_bytes = 2 * 4 * len(self.backbone.decoder) * self.backbone.width
        return max(1, min(super().batch_size(results), _SEARCH_BYTES // (nodes * node_bytes)))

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
        scorer = self._scorer(examples.queries, edited=False, with_states=with_states)
        return scorer.forks(scorer.decode_paths(query, query, answers), with_states)

    def patched_states(self, examples: Examples, forks: Forks, patch: Patch) -> Tensor:
        # The states need neither the evidence nor any logit.
        queries, query = examples.queries, self.tensor(examples.owners)
        memory = self._memory(queries) if patch.is_within("decoder") else None
        with patch.on(self.backbone):
            decoder = TreeDecoder(self.backbone, memory or self._encode(queries))
            scorer = Scorer(self.trie, self.backbone, decoder, None, queries=len(queries), **self._spelling)
            paths = scorer.decode_paths(query, query, self.tensor(examples.answers))
        assert paths.states is not None
        traced = (paths.fork_row << 32) + self.trie.child_offsets[paths.fork_node]
        return pick(
            paths.states, paths.fork_state[torch.searchsorted(traced, (forks.query << 32) + forks.first)]
        )

    def output_vectors(self) -> tuple[Tensor, Tensor]:
        ((vectors, rows),) = self.remembered("outputs", [()], lambda _: [self._output_vectors()])
        return vectors, rows

    def _output_vectors(self) -> tuple[Tensor, Tensor]:
        backbone = self.backbone
        head = (backbone.embeddings if backbone.head is None else backbone.head).detach()
        tokens, rows = self.trie.token.unique(return_inverse=True)
        has_vector = (tokens >= 0) & (tokens < len(head))  # neither the root nor an added entity
        scale = backbone.width**-0.5 if backbone.architecture["scaled_outputs"] else 1.0
        return pick(head, tokens * has_vector) * (scale * has_vector[:, None]), rows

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
        tokens = [len(self.backbone.embeddings) + index for index in range(len(entities))]
        self.trie = self._trained_trie.extended(tokens) if tokens else self._trained_trie

    @property
    def has_evidence(self) -> bool:
        return self.evidence is not None

    @property
    def uses_network(self) -> bool:
        return self.evidence is None or bool(self.trust * self.network_weight != 0)

    def evidence_alone(self) -> AbstractContextManager[None]:
        return self._trusting(0.0) if self.has_evidence else super().evidence_alone()

    @contextmanager
    def _trusting(self, trust: float) -> Iterator[None]:
        usual, self.trust = self.trust, torch.full_like(self.trust, trust)
        try:
            yield
        finally:
            self.trust = usual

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

    def _scorer(
        self,
        queries: np.ndarray,
        wanted: Tensor | None = None,
        hidden: tuple[Tensor, Tensor] | None = None,
        edited: bool = True,
        with_states: bool = False,
    ) -> Scorer:
        prior, decoder, offsets = self._prior(self.tensor(queries), hidden), None, None
        fired, change = (self.fired(queries), self.ffn or self.patch) if edited else (None, None)
        if fired is not None or change is not None:
            offsets = Offsets(len(queries), fired, change, None if change is None else self.output_vectors())
        if prior is None or self.training or with_states or change is not None or prior.network_weight:
            decoder = self._decoder(queries, change if isinstance(change, Patch) else None)
        return Scorer(
            self.trie,
            self.backbone,
            decoder,
            prior,
            queries=len(queries),
            wanted=wanted,
            offsets=offsets,
            newcomers=len(self.revision.entities),
            **self._spelling,
        )

    @property
    def _spelling(self) -> dict[str, Any]:
        return {
            "end_token": self.tokenizer.end_of_answer,
            "over_vocabulary": self.config.objective == "vocabulary",
        }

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
        grid = Grid.of_lists(tokens.query, len(queries))
        return self.backbone.encode(self.embed(tokens), grid, self.visible(tokens))

    def _prior(self, queries: Tensor, hidden: tuple[Tensor, Tensor] | None) -> Prior | None:
        if self.evidence is None:
            return None
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            if hidden is None and self.graph is not self.trained_graph:
                mass, known = self.evidence.in_grown_graph(queries, len(self.graph.entities))
            elif hidden is None and self.remembers:
                evidence, keys = self.evidence, list(map(tuple, queries.tolist()))
                kept = self.remembered(
                    "evidence", keys, lambda new: zip(*evidence(queries[new]), strict=True)
                )
                mass, known = map(torch.stack, zip(*kept, strict=True))
            elif hidden is None:
                mass, known = self.evidence(queries)
            else:
                return Prior(self._hidden_mass(self.evidence, queries, *hidden), self.network_weight, None)
        return Prior(Subtotals(self.trie, mass), self.network_weight * self.trust, known)

    def _hidden_mass(
        self, evidence: Evidence, queries: Tensor, query: Tensor, answers: Tensor
    ) -> Subtotals | ListedSubtotals:
        # The evidence is weak for a relation without facts, and the network must practise that too.
        rate = evidence.reader.disguise_rate if self.training else 0.0
        disguised = torch.rand(len(queries), device=self.device) < rate
        examples = queries[query], answers, disguised[query]
        if is_large(len(self.trained_graph.entities)):
            return ListedSubtotals(self.trie, *evidence.shortlist(*examples))
        return Subtotals(self.trie, evidence(*examples).mass)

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
        safetensors.torch.save_file(self.state_dict(), folder / "weights.safetensors")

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
