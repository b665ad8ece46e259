"""KG-S2S: a T5 that answers a query by writing an entity's code."""

from kgflat.models.seq2seq.config import Seq2SeqConfig
from kgflat.models.seq2seq.predictor import Seq2SeqPredictor

__all__ = ["Seq2SeqConfig", "Seq2SeqPredictor"]
