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
_FORMAT_VERSION = 1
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
    metadata = {
        "format_version": _FORMAT_VERSION,
        "name": graph.name,
        "timeline": graph.timeline.form if graph.timeline else None,
        **{field: getattr(graph, field) for field in _TEXT_FIELDS},
    }
    facts = safetensors.numpy.save({split: graph.split(split) for split in SPLITS})
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FACTS_FILE).write_bytes(facts)
        (folder / METADATA_FILE).write_text(json.dumps(metadata, indent=1), encoding="utf-8")
    except OSError as error:
        raise KGFlatError(f"cannot save the graph in {folder}: {error.strerror}") from error


def read_saved_graph(folder: str | PathLike[str]) -> Graph:
    """The graph that `save_graph` wrote into `folder`."""
    folder = Path(folder)
    try:
        metadata = json.loads((folder / METADATA_FILE).read_bytes())
        if (version := metadata["format_version"]) != _FORMAT_VERSION:
            raise ValueError(f"its format version is {version!r}, and this kgflat reads {_FORMAT_VERSION}")
        facts = safetensors.numpy.load((folder / FACTS_FILE).read_bytes())
        return Graph(
            name=metadata["name"],
            timeline=Timeline(metadata["timeline"]) if metadata["timeline"] else None,
            **{field: tuple(metadata[field]) for field in _TEXT_FIELDS},
            train=facts["train"],
            valid=facts["valid"],
            test=facts["test"],
        )
    except KeyError as error:
        raise KGFlatError(f"cannot read the graph saved in {folder}: it lacks {error}") from error
    except (OSError, TypeError, ValueError, SafetensorError) as error:
        raise KGFlatError(f"cannot read the graph saved in {folder}: {error}") from error
