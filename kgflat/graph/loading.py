"""Picks the reader for whatever a user calls a graph."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from kgflat.errors import KGFlatError
from kgflat.graph.benchmarks import BENCHMARKS, find_benchmark
from kgflat.graph.downloads import download
from kgflat.graph.graph import Graph
from kgflat.graph.readers import kgs2s, memory, tsv
from kgflat.graph.storage import FACTS_FILE, read_saved_graph

logger = logging.getLogger(__name__)

GraphSource: TypeAlias = Graph | str | os.PathLike[str] | memory.DataFrame | Iterable[Sequence[Any]]

_WORLD = Path(__file__).parent / "world"
_GRAPH_IN_RUN = Path("model", "graph")


def load_graph(source: GraphSource) -> Graph:
    """Loads "world", a benchmark by name, a folder, a run, a TSV file, a DataFrame or tuples.

    A name wins over a path that is spelled the same; write "./world" for the path. A file, a
    DataFrame or a list of tuples gives training facts only.

    >>> load_graph([("Indonesia", "capital", "Jakarta")]).entities
    ('Indonesia', 'Jakarta')
    """
    if isinstance(source, Graph):
        return source
    if isinstance(source, str) and (folder := _named_folder(source)):
        if Path(source).exists() and not folder.samefile(source):
            logger.warning("loading the built-in graph %s; write ./%s for the path", folder.name, source)
        return _read_folder(folder)
    if isinstance(source, str | os.PathLike):
        return _read_path(os.fspath(source))
    if isinstance(source, memory.DataFrame):
        return memory.read_frame(source)
    if isinstance(source, Iterable):
        return memory.read_tuples(source)
    raise KGFlatError(
        f"cannot load a graph from {type(source).__name__}: give a name, a path, a DataFrame or tuples"
    )


def _named_folder(name: str) -> Path | None:
    if name.casefold() == _WORLD.name:
        return _WORLD
    return download(name) if find_benchmark(name) else None


def _read_path(given: str) -> Graph:
    path = Path(given).expanduser() if given.startswith("~/") else Path(given)
    try:
        if given and path.exists():
            return _read_folder(path) if path.is_dir() else tsv.read_tsv_file(path)
    except OSError as error:
        raise KGFlatError(f"cannot read {given!r}: {error.strerror}") from error
    names = ", ".join([_WORLD.name, *BENCHMARKS])
    raise KGFlatError(f"no graph {given!r}: it is not a file, a folder or one of {names}")


def _read_folder(folder: Path) -> Graph:
    for saved in (folder, folder / _GRAPH_IN_RUN, folder / _GRAPH_IN_RUN.name):
        if (saved / FACTS_FILE).exists():
            return read_saved_graph(saved)
    # Resolved only when it must be, so that a link keeps its own name.
    name = folder.resolve().name if folder.name in ("", "..") else folder.name
    if (folder / kgs2s.TRAIN_FILE).exists():
        graph = kgs2s.read_kgs2s(folder, name)
    elif tsv.find_split_file(folder, "train"):
        graph = tsv.read_tsv_folder(folder, name)
    else:
        raise KGFlatError(f"{folder} holds no graph: it has no train.tsv, train.txt or {kgs2s.TRAIN_FILE}")
    # A benchmark keeps its protocol when it is given by path.
    benchmark = find_benchmark(name)
    return replace(graph, directions=benchmark.directions) if benchmark else graph
