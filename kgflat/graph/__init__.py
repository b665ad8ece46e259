"""The dataset layer: one immutable graph type, its readers and the named benchmarks. Imports no torch."""

from kgflat.graph.benchmarks import BENCHMARKS
from kgflat.graph.downloads import download
from kgflat.graph.edits import EditSet
from kgflat.graph.graph import SPLITS, Graph
from kgflat.graph.inspection import inspect_graph
from kgflat.graph.loading import GraphSource, load_graph
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.published import is_published, read_published, write_published
from kgflat.graph.storage import read_saved_graph, save_graph
from kgflat.graph.timeline import Timeline

__all__ = [
    "BENCHMARKS",
    "SPLITS",
    "EditSet",
    "Graph",
    "GraphSource",
    "ReadOptions",
    "Timeline",
    "download",
    "inspect_graph",
    "is_published",
    "load_graph",
    "read_published",
    "read_saved_graph",
    "save_graph",
    "write_published",
]
