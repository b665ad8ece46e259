"""The settings of a masked predictor."""

from dataclasses import dataclass

from kgflat.errors import require_range


@dataclass(frozen=True)
class MaskedConfig:
    """The settings of a masked predictor.

    Args:
        backbone: A BERT, DistilBERT or MiniLM, by its name on the Hugging Face hub or its folder.
        description_tokens: How much of the query entity's description is read.
        relation_tokens: How much of a relation's name is read, from its end.
        prior: Whether the logits also count how often each entity answers the relation in training, and
            whether it is the query's own entity. The paper's model has no such term.
        dropout: BERT's own dropout rate.
    """

    backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    description_tokens: int = 8
    relation_tokens: int = 3
    prior: bool = True
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require_range(0, None, description_tokens=self.description_tokens)
        require_range(0, None, relation_tokens=self.relation_tokens)
        require_range(0, 1, dropout=self.dropout)
