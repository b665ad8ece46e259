"""The predictor interface, the seq2seq predictor, and saving."""

from kgflat.models.predictor import LinkPredictor, Prediction
from kgflat.models.seq2seq import Seq2SeqConfig, Seq2SeqPredictor

__all__ = ["LinkPredictor", "Prediction", "Seq2SeqConfig", "Seq2SeqPredictor"]
