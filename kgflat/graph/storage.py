"""Saves a graph as JSON and safetensors, and reads it back."""

import json
from os import PathLike
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from kgflat.errors import KGFlatError
from kgflat.graph.graph import SPLITS, Graph
from kgflat.graph.timeline import Timeline

METADATA_FILE = "graph.json"
FACTS_FILE = "facts.safetensors"
# Version 2 adds undated facts. A graph without any is still written as version 1, which older releases read.
_FORMAT_VERSIONS = (1, 2)
_TEXT_FIELDS = (
    "entities",
    "entity_names",
    "entity_descriptions",
    "relations",
    "relation_names",
    "directions",
)


def save_graph(graph: Graph, folder: str | PathLike[str]) -> None:
    """Writes the graph into `folder`, which is created if need be."""
    folder = Path(folder)
    undated = graph.timeline.undated if graph.timeline else None
    metadata = {
        **({"format_version": 1} if undated is None else {"format_version": 2, "undated": undated}),
        "name": graph.name,
        "timeline": graph.timeline.form if graph.timeline else None,
        **{field: getattr(graph, field) for field in _TEXT_FIELDS},
    }
    facts = safetensors.numpy.save({split: graph.split(split) for split in SPLITS})
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FACTS_FILE).write_bytes(facts)
        # One value a line. With `indent`, json would take several times as long.
        (folder / METADATA_FILE).write_text(json.dumps(metadata, separators=(",\n", ": ")), encoding="utf-8")
    except OSError as error:
        raise KGFlatError(f"cannot save the graph in {folder}: {error.strerror}") from error


def read_saved_graph(folder: str | PathLike[str]) -> Graph:
    """The graph that `save_graph` wrote into `folder`."""
    folder = Path(folder)
    try:
        metadata = json.loads((folder / METADATA_FILE).read_bytes())
        if (version := metadata["format_version"]) not in _FORMAT_VERSIONS:
            raise ValueError(f"its format version is {version!r}, and this kgflat reads 1 and 2")
        facts = safetensors.numpy.load((folder / FACTS_FILE).read_bytes())
        graph = Graph(
            name=metadata["name"],
            timeline=Timeline(metadata["timeline"], metadata.get("undated"))
            if metadata["timeline"]
            else None,
            **{field: tuple(metadata[field]) for field in _TEXT_FIELDS},
            train=facts["train"],
            valid=facts["valid"],
            test=facts["test"],
        )
        _require_consistent(graph)
        return graph
    except KeyError as error:
        raise KGFlatError(f"cannot read the graph saved in {folder}: it lacks {error}") from error
    except (OSError, TypeError, ValueError, SafetensorError) as error:
        raise KGFlatError(f"cannot read the graph saved in {folder}: {error}") from error


def _require_consistent(graph: Graph) -> None:
    entities, relations = len(graph.entities), len(graph.relations)
    texts = len(graph.entity_names), len(graph.entity_descriptions), len(graph.relation_names)
    if texts != (entities, entities, relations):
        raise ValueError("its ids and texts differ in number")
    for facts in map(graph.split, SPLITS):
        for column, count in enumerate((entities, relations, entities)):
            if len(facts) and not 0 <= facts[:, column].min() <= facts[:, column].max() < count:
                raise ValueError("a fact refers to an entity or a relation that it lacks")
