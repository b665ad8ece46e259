"""Picks the reader for whatever a user calls a graph.

The readers are imported where they are used: they need polars, which a saved graph and `--help` do not.
"""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol

from kgflat.errors import KGFlatError
from kgflat.graph.benchmarks import BENCHMARKS, find_benchmark
from kgflat.graph.downloads import download
from kgflat.graph.graph import Graph, TextField
from kgflat.graph.options import PartOptions, ReadOptions, set_option
from kgflat.graph.storage import FACTS_FILE, read_saved_graph
from kgflat.integrity import MANIFEST, require_whole_part
lazy from kgflat.graph.flaws import tell_of_flaws
lazy from kgflat.graph.readers import files, kgs2s, memory
lazy from kgflat.graph.splitting import split_graph

logger = logging.getLogger(__name__)


class DataFrame(Protocol):
    """Of pandas or polars."""

    @property
    def columns(self) -> Any: ...


class TriplesFactory(Protocol):
    """Of PyKEEN."""

    @property
    def mapped_triples(self) -> Any: ...


type GraphSource = Graph | str | os.PathLike[str] | DataFrame | TriplesFactory | Iterable[Sequence[Any]]
# A graph that was read before or is built in; a user's own splits; or a user's facts in one piece.
type _Origin = Literal["known", "splits", "whole"]

_WORLD = Path(__file__).parent / "world"
_GRAPH_IN_RUN = Path("model", "graph")


def load_graph(source: GraphSource, **options: Any) -> Graph:
    """Loads "world", a benchmark by name, a run, a folder, a file, a DataFrame, tuples or a triples factory.

    A name wins over a path that is spelled the same; write "./world" for the path. Facts that come in one
    piece are split into training, validation and test. `options` are the fields of `ReadOptions`.

    >>> load_graph([("Indonesia", "capital", "Jakarta")], split="none").entities
    ('Indonesia', 'Jakarta')
    """
    settings = ReadOptions.of(options)
    graph, origin = _read(source, settings)
    graph = _with_side_files(graph, settings)
    kind = settings.split or ("hash" if origin == "whole" else None)
    if not kind and (unused := options.keys() & {"valid_share", "test_share", "seed"}):
        raise KGFlatError(
            f"{min(unused)} has no effect, since the graph {graph.name!r} keeps its own splits;"
            f" to split it afresh, {set_option('split', 'hash or time')}"
        )
    if not kind and origin == "splits" and not len(graph.valid) + len(graph.test):
        logger.warning(
            "the graph %r has only training facts; to hold some out, %s",
            graph.name,
            set_option("split", "hash"),
        )
    if kind:
        graph = split_graph(graph, kind, settings)
    if origin != "known":
        tell_of_flaws(graph, may_leak=not kind)
    return graph


def load_unsplit(source: GraphSource, has_times: bool = False) -> Graph:
    """Facts to check against a model. All those of a source in one piece are its "train" split.

    `has_times` says that the model's graph is temporal, so that a column of any whole numbers is the time.
    """
    return _read(source, PartOptions(has_times=has_times))[0]


def _read(source: GraphSource, options: ReadOptions) -> tuple[Graph, _Origin]:
    if isinstance(source, Graph):
        return source, "known"
    if isinstance(source, str) and (folder := _named_folder(source)):
        if Path(source).exists() and not folder.samefile(source):
            logger.warning("loading the built-in graph %s; write ./%s for the path", folder.name, source)
        return _read_folder(folder, ReadOptions())[0], "known"
    if isinstance(source, str | os.PathLike):
        return _read_path(os.fspath(source), options)
    if memory.is_pykeen_dataset(source):
        return memory.read_pykeen_dataset(source, options), "splits"
    return memory.read_object(source, options), "whole"


def _named_folder(name: str) -> Path | None:
    if name.casefold() == _WORLD.name:
        return _WORLD
    return download(name) if find_benchmark(name) else None


def _path(given: str) -> Path:
    return Path(given).expanduser() if given.startswith("~/") else Path(given)


def _read_path(given: str, options: ReadOptions) -> tuple[Graph, _Origin]:
    path = _path(given)
    try:
        if given and path.is_dir():
            return _read_folder(path, options)
        if given and path.exists():
            return files.read_file(path, options), "whole"
    except OSError as error:
        raise KGFlatError(f"cannot read {given!r}: {error.strerror}") from error
    names = ", ".join([_WORLD.name, *BENCHMARKS])
    raise KGFlatError(f"no graph {given!r}: it is not a file, a folder or one of {names}")


def _read_folder(folder: Path, options: ReadOptions) -> tuple[Graph, _Origin]:
    for saved in (folder, folder / _GRAPH_IN_RUN, folder / _GRAPH_IN_RUN.name):
        if (saved / FACTS_FILE).exists():
            if (saved.parent / MANIFEST).exists():
                require_whole_part(saved.parent, saved.name)
            return read_saved_graph(saved), "known"
    # Resolved only when it must be, so that a link keeps its own name.
    name = folder.resolve().name if folder.name in ("", "..") else folder.name
    read = kgs2s.read_kgs2s if (folder / kgs2s.TRAIN_FILE).exists() else files.read_folder
    graph = read(folder, name, options)
    if graph is None:
        raise KGFlatError(
            f"{folder} holds no graph: it has no train.tsv, train.csv or the like, and no {kgs2s.TRAIN_FILE}"
        )
    graph = files.with_folder_texts(graph, folder, options)
    # A benchmark keeps its protocol when it is given by path.
    benchmark = find_benchmark(name)
    return replace(graph, directions=benchmark.directions) if benchmark else graph, "splits"


def _with_side_files(graph: Graph, options: ReadOptions) -> Graph:
    given: dict[TextField, str | None] = {
        "entity_names": options.names,
        "entity_descriptions": options.descriptions,
        "relation_names": options.relation_names,
    }
    for field, file in given.items():
        if file is not None:
            graph = files.with_side_file(graph, field, _path(os.fspath(file)), options)
    return graph
