"""Knowledge-graph completion by generating the answer's name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgflat.api import fit, load
    from kgflat.errors import KGFlatError
    from kgflat.evaluation import evaluate
    from kgflat.explanation import Explanation, explain
    from kgflat.graph import Graph, load_graph
    from kgflat.models import LinkPredictor, Prediction, RelationPrediction, Suggestion
    from kgflat.report import write_report
    from kgflat.search import Search

__all__ = [
    "Explanation",
    "Graph",
    "KGFlatError",
    "LinkPredictor",
    "Prediction",
    "RelationPrediction",
    "Search",
    "Suggestion",
    "evaluate",
    "explain",
    "fit",
    "load",
    "load_graph",
    "write_report",
]

# Importing torch takes seconds, so each name is fetched on first use, from the lightest module that has it.
_MODULES = ("errors", "graph", "search", "models", "api", "evaluation", "explanation", "report")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in (import_module(f"{__name__}.{module}") for module in _MODULES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
