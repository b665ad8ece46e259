"""Knowledge-graph completion by generating the answer's name."""

# Importing torch takes seconds, so each name is fetched on first use.
lazy from kgflat.api import fit, load
lazy from kgflat.errors import KGFlatError
lazy from kgflat.evaluation import evaluate
lazy from kgflat.explanation import Explanation, explain
lazy from kgflat.graph import Graph, load_graph
lazy from kgflat.models import LinkPredictor, Prediction, RelationPrediction, Suggestion
lazy from kgflat.report import write_report
lazy from kgflat.search import Search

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
