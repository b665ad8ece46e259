"""The predictor interface, the seq2seq and masked predictors, and saving."""

from kgflat.models.masked import MaskedConfig, MaskedPredictor
from kgflat.models.predictor import LinkPredictor, Prediction
from kgflat.models.seq2seq import Seq2SeqConfig, Seq2SeqPredictor

__all__ = [
    "LinkPredictor",
    "MaskedConfig",
    "MaskedPredictor",
    "Prediction",
    "Seq2SeqConfig",
    "Seq2SeqPredictor",
]
