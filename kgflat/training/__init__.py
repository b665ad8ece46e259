"""Training under Lightning."""

from kgflat.training.budget import Budget, seconds_of
from kgflat.training.callbacks import BudgetBar
from kgflat.training.command import FitCommand
from kgflat.training.data import GraphData
from kgflat.training.evidence import Stage
from kgflat.training.masked import MaskedModule
from kgflat.training.messages import explain, lightning_reporting_to_us
from kgflat.training.module import CompletionModule
from kgflat.training.seq2seq import Seq2SeqModule
from kgflat.training.trainer import build_trainer

__all__ = [
    "Budget",
    "BudgetBar",
    "CompletionModule",
    "FitCommand",
    "GraphData",
    "MaskedModule",
    "Seq2SeqModule",
    "Stage",
    "build_trainer",
    "explain",
    "lightning_reporting_to_us",
    "seconds_of",
]
