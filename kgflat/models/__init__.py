"""The predictor interface, the seq2seq and masked predictors, and saving."""

from kgflat.models.dense import DensePredictor
from kgflat.models.masked import MaskedConfig, MaskedPredictor
from kgflat.models.predictor import LinkPredictor
from kgflat.models.results import Prediction, RelationPrediction, Suggestion
from kgflat.models.seq2seq import Seq2SeqConfig, Seq2SeqPredictor
from kgflat.models.triple import TripleConfig, TriplePredictor

__all__ = [
    "DensePredictor",
    "LinkPredictor",
    "MaskedConfig",
    "MaskedPredictor",
    "Prediction",
    "RelationPrediction",
    "Seq2SeqConfig",
    "Seq2SeqPredictor",
    "Suggestion",
    "TripleConfig",
    "TriplePredictor",
]
