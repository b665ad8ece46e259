"""From the layout's files to an edit set."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kgflat.errors import KGFlatError, require_range
from kgflat.graph.edits import EditSet, Task, old_facts
from kgflat.graph.queries import among, distinct, facts_of, firsts, without
from kgflat.graph.readers.published.records import (
    EDIT_FILES,
    MARKER_FILE,
    STABLE_FILE,
    Texts,
    read_edits,
    read_stable,
)
from kgflat.graph.readers.published.splitting import split_edits, split_locality, yield_to_held_out
from kgflat.graph.readers.table import excerpt, read_lines

logger = logging.getLogger(__name__)


def is_published(folder: Path) -> bool:
    """Whether the folder is in the layout of KGEditor's published files, be they sound or not."""
    return (folder / EDIT_FILES["train"]).is_file() and (folder / STABLE_FILE).is_file()


def read_published(folder: Path, seed: int = 0) -> EditSet:
    """Read a set, and hold out by `seed` what its authors did not. Our writer's splits stay as they are.

    The layout lacks the pre-training facts, so the graph has only the stable and the corrupted ones.
    """
    require_range(0, None, seed=seed)
    marker = _read_marker(folder / MARKER_FILE)
    texts = Texts(folder)
    task, splits = read_edits(folder, texts)
    stable, held_out = read_stable(folder / STABLE_FILE, texts, marked=bool(marker))
    if not marker and not len(splits["train"]):
        raise KGFlatError(f"{folder / EDIT_FILES['train']} is empty: the set has no training edits")
    edits = np.concatenate(list(splits.values()))
    withheld = distinct(facts_of(edits))
    known = distinct(np.concatenate([facts_of(stable), old_facts(edits)]))
    left_out = {"training facts that are an edit's true fact": int(among(known, withheld).sum())}
    left_out["names of unlisted ids"] = texts.entities.unused_names() + texts.relations.unused_names()
    prefix, graph_name = _name(folder, task)
    graph = texts.graph(graph_name, without(known, withheld))

    origin: dict[str, Any] = marker.get("origin", {})
    if marker:
        locality = stable[~held_out], stable[held_out]
    else:
        seen = set(graph.train[:, [0, 2]].ravel().tolist())
        train, test = facts_of(splits["train"]), facts_of(splits["test"])
        resplit = task == "add" and bool(among(test, train).all() or among(train, test).all())
        if resplit:
            splits = split_edits(edits[firsts(edits)], seen, seed)
            left_out["repeated edits"] = len(edits) - sum(map(len, splits.values()))
        else:
            splits = yield_to_held_out(splits, seen if task == "add" else None, left_out)
        locality = split_locality(stable, np.concatenate(list(splits.values())), withheld, seed, left_out)
        if not len(splits["test"]):
            cause = "the edits are too few to hold any out" if resplit else "it is missing or empty"
            raise KGFlatError(f"{folder / EDIT_FILES['test']} gives no test edits: {cause}")
        if not len(locality[1]):
            raise KGFlatError(f"{folder / STABLE_FILE} needs at least 2 records that no edit touches")
        origin = {"layout": "published", "seed": seed, "edits_split_by_seed": resplit}

    result = EditSet(
        name=marker.get("name", prefix + graph_name),
        task=task,
        graph=graph,
        train=splits["train"],
        valid=splits["valid"],
        test=splits["test"],
        train_locality=locality[0],
        test_locality=locality[1],
        withheld=withheld,
        rebuilt=marker.get("rebuilt", False),
    )
    left_out = {what: count for what, count in left_out.items() if count}
    overlaps = result.overlaps()
    notes = [f"left out {what}: {count}" for what, count in left_out.items()] + overlaps
    notes += [f"it has no {split} edits" for split, rows in splits.items() if not len(rows)]
    if late := texts.entities.late + texts.relations.late:
        notes.append(f"{len(late)} ids, such as {excerpt(late[0])}, have only a name, and are numbered last")
    if notes:
        logger.warning("%s: %s", folder, "; ".join(notes))
    # A set that was read, written and read again keeps the counts of its first reading.
    if left_out or not marker:
        origin["left_out"] = left_out
    return replace(result, origin=origin | ({"overlaps": overlaps} if overlaps else {}))


def _name(folder: Path, task: Task) -> tuple[str, str]:
    """The set's prefix and its graph's name."""
    # Resolved only when it must be, so that a link keeps its own name.
    folder = folder.resolve() if ".." in folder.parts[-2:] else folder.absolute()
    if folder.name.casefold() in ("editknowledge", "addknowledge"):
        return f"{task[0].upper()}-", folder.parent.name
    return "", folder.name


def _read_marker(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    lines = read_lines(path)
    try:
        marker = json.loads("\n".join(lines.columns[0]))
    except json.JSONDecodeError as error:
        if not len(lines):
            raise KGFlatError(f"{path} is empty") from None
        raise lines.error(error.lineno - 1, f"this is not JSON ({error.msg})") from None
    for key, kind in (("name", str), ("rebuilt", bool), ("origin", dict)):
        if not isinstance(marker, dict) or not isinstance(marker.get(key), kind):
            raise KGFlatError(f"{path}: expected an object whose {key!r} is a {kind.__name__}")
    return marker
