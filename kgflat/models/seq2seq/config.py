"""The settings of a seq2seq predictor."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kgflat.errors import KGFlatError, require_range
from kgflat.graph import Graph
from kgflat.graph.queries import distinct
from kgflat.search import Search
from kgflat.sizes import is_large
from kgflat.text.syllables import are_syllabic

_DENSE_DEGREE = 16
_SPARSE_GRAPH_DESCRIPTION_TOKENS = 20


@dataclass(frozen=True)
class Seq2SeqConfig:
    """The settings of a seq2seq predictor.

    Args:
        backbone: A T5-family model, by its name on the Hugging Face hub or its folder.
        decoder_layers: How many of its decoder layers are kept: the first and the last ones. By default
            half, and at least three. Codes are short, and the time saved buys more training.
        objective: `trie` takes each softmax over the children of a trie node, on codes without forced
            tokens. `vocabulary` is the paper's: over all tokens, on whole targets.
        evidence: Whether the training graph around a query adds to the network's logits.
        text_evidence: Whether the evidence also compares the entities' names and descriptions.
        embedding_evidence: Whether it includes a small embedding model. By default only on a static graph
            of up to 80,000 entities.
        description_tokens: How much of the query entity's description is read. By default 20, and none on
            a graph with 16 edges or more to an entity, where more examples teach more than longer ones.
        target_description_tokens: How much of its description follows an answer's name. Under the trie
            objective, it only tells apart entities that share a name.
        relation_tokens: How much of a relation's name is read, from its end.
        compact: Whether to drop the spaces before commas and colons, each of which costs T5 a token.
        soft_prompts: Whether four learned vectors for each relation enclose the entity and the relation.
        seq2seq_dropout: The chance that training hides a token of the input's text from all attention.
        dropout: T5's own dropout rate.
        search: How answers are found.
        stand_in_words: Whether a Chinese, Japanese or Korean character that the backbone lacks is read as one
            of its words, rather than as three bytes. By default where over 1% of the names have one.
    """

    backbone: str = "google-t5/t5-small"
    decoder_layers: int | None = None
    objective: Literal["trie", "vocabulary"] = "trie"
    evidence: bool = True
    text_evidence: bool = True
    embedding_evidence: bool | None = None
    description_tokens: int | None = None
    target_description_tokens: int = 10
    relation_tokens: int = 12
    compact: bool = True
    soft_prompts: bool = True
    seq2seq_dropout: float = 0.0
    dropout: float = 0.0
    search: Search = field(default_factory=Search)
    stand_in_words: bool | None = None

    def __post_init__(self) -> None:
        require_range(0, None, description_tokens=self.description_tokens)
        require_range(0, None, target_description_tokens=self.target_description_tokens)
        require_range(1, None, relation_tokens=self.relation_tokens, decoder_layers=self.decoder_layers)
        require_range(0, 1, seq2seq_dropout=self.seq2seq_dropout, dropout=self.dropout)
        if self.evidence and self.objective != "trie":
            raise KGFlatError("evidence needs the trie objective; with `vocabulary`, set evidence to false")
        if self.evidence and self.search.method == "sample":
            raise KGFlatError("sampling needs a model trained with evidence set to false")
        if not self.search.constrained and self.objective != "vocabulary":
            raise KGFlatError("unconstrained search needs a model trained with the `vocabulary` objective")

    def adapted_to(self, graph: Graph) -> Seq2SeqConfig:
        """These settings with nothing left to a default that depends on the graph."""
        dense = 2 * len(distinct(graph.train)) >= _DENSE_DEGREE * len(graph.entities)
        defaults: dict[str, Any] = {
            "description_tokens": 0 if dense else _SPARSE_GRAPH_DESCRIPTION_TOKENS,
            "stand_in_words": are_syllabic(graph.entity_names) or are_syllabic(graph.relation_names),
            "embedding_evidence": graph.timeline is None and not is_large(len(graph.entities)),
        }
        return replace(
            self, **{name: value for name, value in defaults.items() if getattr(self, name) is None}
        )
