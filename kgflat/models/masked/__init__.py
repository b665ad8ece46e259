"""PT-KGE: a BERT-family encoder with a token for each entity and relation, which predicts a masked entity."""

from kgflat.models.masked.config import MaskedConfig
from kgflat.models.masked.predictor import MaskedPredictor

__all__ = ["MaskedConfig", "MaskedPredictor"]
