"""The layout's files: JSON lines of edits and of stable facts, beside KG-BERT's text files."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kgflat.errors import KGFlatError
from kgflat.graph.edits import NO_ANSWER, Task
from kgflat.graph.graph import Graph
from kgflat.graph.readers.json_lines import json_records
from kgflat.graph.readers.table import Table, excerpt, read_lines

EDIT_FILES = {"train": "train.jsonl", "valid": "dev.jsonl", "test": "test.jsonl"}
STABLE_FILE = "stable.jsonl"
MASK = "[MASK]"
# What our writer adds to the layout: a file, and a key in each stable record.
MARKER_FILE, HELD_OUT_KEY = "kgflat.json", "kgflat_held_out"

_HEAD, _TAIL = 0, 2
_HEADERS = {"id", "name", "entity", "entities", "entity_id", "relation", "relations", "relation_id"}


class _Ids:
    """The entities or the relations, in file order, which checkpoints' vocabularies follow."""

    def __init__(self, ids: Mapping[str, str], names: Mapping[str, str], files: str) -> None:
        self.indices = {id_: index for index, id_ in enumerate(ids)}
        self._listed, self._names, self._files = len(ids), names, files
        counts = Counter(names.values())
        self._id_by_name = {name: id_ for id_, name in names.items() if name and counts[name] == 1}

    def index(self, value: object) -> int:
        """Of an id, or else of a name that only one id has."""
        if not isinstance(value, str):
            raise KGFlatError(f"expected an id, but found {_shown(value)}")
        id_ = value.strip()
        if id_ not in self.indices and id_ not in self._names:
            if id_ not in self._id_by_name:
                raise KGFlatError(f"{excerpt(id_)} is neither an id nor a unique name in {self._files}")
            id_ = self._id_by_name[id_]
        # An id that only the file of names has goes last, so that it moves no other.
        return self.indices.setdefault(id_, len(self.indices))

    @property
    def late(self) -> list[str]:
        return list(self.indices)[self._listed :]

    def unused_names(self) -> int:
        return len(self._names.keys() - self.indices.keys())

    def names(self) -> tuple[str, ...]:
        return tuple(self._names.get(id_) or id_ for id_ in self.indices)


class Texts:
    def __init__(self, folder: Path) -> None:
        self._descriptions = _read_texts(folder / "entity2textlong.txt")
        self.entities = self._ids(folder, self._descriptions, "entity2textlong.txt", "entity2text.txt")
        listed = _read_texts(folder / "relations.txt", width=1)
        self.relations = self._ids(folder, listed, "relations.txt", "relation2text.txt")

    @staticmethod
    def _ids(folder: Path, listed: Mapping[str, str], list_file: str, names_file: str) -> _Ids:
        names = _read_texts(folder / names_file)
        if not listed and not names:
            raise KGFlatError(f"{folder} needs {list_file} or {names_file}, but has neither")
        if listed and names and listed.keys().isdisjoint(names):
            raise KGFlatError(
                f"{folder / names_file} shares no id with {list_file}: they start with"
                f" {excerpt(next(iter(names)))} and {excerpt(next(iter(listed)))}; put the id first, unquoted"
            )
        return _Ids(listed or names, names, f"{list_file} or {names_file}")

    def graph(self, name: str, facts: np.ndarray) -> Graph:
        return Graph(
            name=name,
            entities=tuple(self.entities.indices),
            entity_names=self.entities.names(),
            entity_descriptions=tuple(self._descriptions.get(id_, "") for id_ in self.entities.indices),
            relations=tuple(self.relations.indices),
            relation_names=self.relations.names(),
            train=facts,
            valid=facts[:0],
            test=facts[:0],
        )

    def triple(self, record: Mapping[str, Any], key: str) -> list[int]:
        if key not in record:
            raise KGFlatError(f"the record lacks {key!r}")
        triple = _unwrapped(record[key])
        if isinstance(triple, str):
            triple = triple.split("\t")
        if not isinstance(triple, list) or len(triple) != 3 or isinstance(triple[0], list):
            raise KGFlatError(f"{key!r} must be one [head, relation, tail], not {_shown(record[key])}")
        return [
            self.entities.index(triple[0]),
            self.relations.index(triple[1]),
            self.entities.index(triple[2]),
        ]

    def edit(self, record: Mapping[str, Any], key: str) -> list[int]:
        """The row `[5]` of a record whose true triple is under `key`."""
        true = self.triple(record, key)
        wrong = self.triple(record, "cor") if key == "ori" else true
        # Each key that is there narrows down which end is asked for. The label alone fails on a loop.
        clues: dict[str, set[int]] = {}
        if changed := {place for place in range(3) if true[place] != wrong[place]}:
            if changed not in ({_HEAD}, {_TAIL}):
                raise KGFlatError("'cor' must differ from 'ori' in only the head or only the tail")
            clues["cor"] = changed
        if record.get("label") is not None:
            label = self.entities.index(_unwrapped(record["label"]))
            clues["label"] = {end for end in (_HEAD, _TAIL) if true[end] == label}
            if not clues["label"]:
                raise KGFlatError(f"the label {_shown(record['label'])} is not the head or tail of {key!r}")
        if key == "triples" and record.get("head") is not None:
            if (head := str(record["head"]).lower()) not in ("0", "0.0", "false", "1", "1.0", "true"):
                raise KGFlatError(f"'head' must be 0 or 1, not {_shown(record['head'])}")
            clues["head"] = {_HEAD if head in ("1", "1.0", "true") else _TAIL}
        process = _unwrapped(record.get("process"))
        words = process.split() if isinstance(process, str) else process
        if isinstance(words, list) and MASK in words[:1] + words[-1:]:
            clues["process"] = {end for end, word in ((_HEAD, words[0]), (_TAIL, words[-1])) if word == MASK}
        ends = {_HEAD, _TAIL}.intersection(*clues.values())
        if not ends:
            raise KGFlatError(f"{', '.join(map(repr, clues))} disagree on whether the head is asked for")
        if len(ends) > 1:
            raise KGFlatError("the record does not say whether the head or the tail is asked for")
        (end,) = ends
        return [
            true[_TAIL - end],
            2 * true[1] + (end == _HEAD),
            0,
            true[end],
            wrong[end] if changed else NO_ANSWER,
        ]


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _shown(value: object) -> str:
    return excerpt(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _read_texts(path: Path, width: int = 2) -> dict[str, str]:
    if not path.exists():
        return {}
    expected = "2 tab-separated columns (id, text)" if width == 2 else "1 column (id)"
    table = read_lines(path).split("\t", width, expected)
    if not (ids := table.columns[0].to_list()):
        raise KGFlatError(f"{path} is empty")
    # A row that is no id would shift every later id against a checkpoint's vocabulary.
    if "" in ids:
        raise table.error(ids.index(""), "the id is missing")
    texts = table.columns[-1].to_list()
    titled = ids[0].casefold() in _HEADERS or (not texts[0] and any(texts))
    if titled and not (path.parent / MARKER_FILE).exists():
        raise table.error(0, f"{excerpt(ids[0])} looks like a header or a title; the layout has neither")
    table.require_unique(0)
    return dict(zip(ids, texts, strict=True))


def _read_records(path: Path) -> tuple[Table, list[dict[str, Any]]]:
    lines = read_lines(path)
    return lines, list(json_records(lines))


def _encode(lines: Table, records: list[dict[str, Any]], key: str, texts: Texts) -> np.ndarray:
    rows = np.empty((len(records), 5), dtype=np.int64)
    for row, record in enumerate(records):
        try:
            rows[row] = texts.edit(record, key)
        except KGFlatError as error:
            raise lines.error(row, str(error)) from None
    return rows


def read_edits(folder: Path, texts: Texts) -> tuple[Task, dict[str, np.ndarray]]:
    files = {
        split: _read_records(folder / file)
        for split, file in EDIT_FILES.items()
        if split == "train" or (folder / file).exists()
    }
    lines, records = next((file for file in files.values() if file[1]), files["train"])
    if not records:
        raise KGFlatError(f"{folder / EDIT_FILES['train']} is empty: the set has no edits")
    key = next((key for key in ("ori", "triples") if key in records[0]), None)
    if key is None:
        raise lines.error(
            0, "the record has neither 'ori', as in an EDIT set, nor 'triples', as in an ADD set"
        )
    empty = np.empty((0, 5), dtype=np.int64)
    splits = {split: _encode(*files[split], key, texts) if split in files else empty for split in EDIT_FILES}
    return "edit" if key == "ori" else "add", splits


def read_stable(path: Path, texts: Texts, marked: bool) -> tuple[np.ndarray, np.ndarray]:
    """The examples `[examples, 4]`, and which of them our writer marked as held out."""
    lines, records = _read_records(path)
    if not records:
        raise KGFlatError(f"{path} is empty: the set has no locality queries")
    for row, record in enumerate(records):
        if marked and not isinstance(record.get(HELD_OUT_KEY), bool):
            raise lines.error(row, f"{HELD_OUT_KEY!r} must be true or false in a set with a {MARKER_FILE}")
        # Otherwise a rebuilt set would pass for the authors' own.
        if not marked and HELD_OUT_KEY in record:
            raise lines.error(row, f"kgflat wrote this set, but its {MARKER_FILE} is missing; copy that too")
    held_out = np.array([record.get(HELD_OUT_KEY, False) for record in records])
    return _encode(lines, records, "triple", texts)[:, :4], held_out
