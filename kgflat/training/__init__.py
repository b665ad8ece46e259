"""Training under Lightning."""

from kgflat.training.command import FitCommand
from kgflat.training.data import GraphData
from kgflat.training.masked import MaskedModule
from kgflat.training.module import CompletionModule
from kgflat.training.seq2seq import Seq2SeqModule

__all__ = ["CompletionModule", "FitCommand", "GraphData", "MaskedModule", "Seq2SeqModule"]
