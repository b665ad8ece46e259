"""Writes an edit set in KGEditor's published layout."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kgflat.errors import KGFlatError
from kgflat.graph.edits import NO_ANSWER, EditSet
from kgflat.graph.graph import Graph
from kgflat.graph.readers.published.records import EDIT_FILES, HELD_OUT_KEY, MARKER_FILE, MASK, STABLE_FILE
from kgflat.graph.readers.table import excerpt


def write_published(edits: EditSet, folder: Path) -> None:
    """Write the edits, the locality examples and the texts. The layout has no place for other facts."""
    if problem := _unwritable(edits):
        raise KGFlatError(f"cannot write {edits.label} in the published layout: {problem}")
    graph = edits.graph
    marker = {"name": edits.name, "rebuilt": edits.rebuilt, "origin": edits.origin}
    # The marker goes first and the stable records last, so that a write cut short is not read as a set.
    files: dict[str, Iterable[str]] = {
        MARKER_FILE: [json.dumps(marker, indent=2)],
        "relations.txt": graph.relations,
        "relation2text.txt": map("\t".join, zip(graph.relations, graph.relation_names, strict=True)),
        "entity2text.txt": map("\t".join, zip(graph.entities, graph.entity_names, strict=True)),
    }
    if any(graph.entity_descriptions):
        files["entity2textlong.txt"] = map(
            "\t".join, zip(graph.entities, graph.entity_descriptions, strict=True)
        )
    for split, file in EDIT_FILES.items():
        files[file] = [json.dumps(_edit_record(edits, row)) for row in edits.split(split).tolist()]
    files[STABLE_FILE] = [
        json.dumps(_stable_record(graph, row, held_out))
        for held_out, rows in ((False, edits.train_locality), (True, edits.test_locality))
        for row in rows.tolist()
    ]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise KGFlatError(f"{folder} is not empty; write the edit set into a new folder")
        for file, lines in files.items():
            (folder / file).write_bytes("".join(f"{line}\n" for line in lines).encode())
    except OSError as error:
        raise KGFlatError(f"cannot write the edit set in {folder}: {error.strerror}") from error


def _unwritable(edits: EditSet) -> str | None:
    graph, rows = edits.graph, np.concatenate([edits.train, edits.valid, edits.test])
    if graph.timeline:
        return "its facts have times, and the layout has no place for them"
    if not len(rows) or not len(edits.train_locality) + len(edits.test_locality):
        return "it needs both edits and locality examples"
    if edits.task == "add" and (rows[:, 4] != NO_ANSWER).any():
        return "an ADD record has no place for an old answer"
    if (rows[:, 3] == rows[:, 4]).any():
        return "an edit's old answer is also its new one"
    if MASK in graph.entities:
        return f"an entity has the id {MASK}"
    ids = graph.entities + graph.relations
    for text in ids + graph.entity_names + graph.entity_descriptions + graph.relation_names:
        if text != text.strip() or any(character in text for character in "\t\n\r\0"):
            return f"{excerpt(text)} holds a tab, a line break or a NUL, or has a space at one end"
    return None


def _triple(graph: Graph, row: list[int], answer: str) -> list[str]:
    """The row's query, with this in the answer's place."""
    triple = [graph.entities[row[0]], graph.relations[row[1] // 2], answer]
    return triple[::-1] if row[1] % 2 else triple


def _edit_record(edits: EditSet, row: list[int]) -> dict[str, Any]:
    graph = edits.graph
    label = graph.entities[row[3]]
    if edits.task == "add":
        return {"triples": _triple(graph, row, label), "label": label, "head": row[1] % 2}
    # With no old answer, nothing was corrupted.
    old = label if row[4] == NO_ANSWER else graph.entities[row[4]]
    triples = {"ori": label, "cor": old, "process": MASK}
    return {key: _triple(graph, row, answer) for key, answer in triples.items()} | {"label": label}


def _stable_record(graph: Graph, row: list[int], held_out: bool) -> dict[str, Any]:
    label = graph.entities[row[3]]
    triple, process = _triple(graph, row, label), _triple(graph, row, MASK)
    return {"triple": triple, "process": process, "label": label, HELD_OUT_KEY: held_out}
