"""Training under Lightning."""

from kgflat.training.command import FitCommand
from kgflat.training.data import GraphData
from kgflat.training.module import CompletionModule

__all__ = ["CompletionModule", "FitCommand", "GraphData"]
