"""Edit sets: the benchmarks on which editors are trained and tested.

An edit is a row (entity, directed relation, tick, new answer, old answer): an example, as in
`kgflat.graph.queries`, followed by the wrong answer that it replaces, or `NO_ANSWER`.
"""

import hashlib
import json
from dataclasses import dataclass, field
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from kgflat.errors import KGFlatError
from kgflat.graph.graph import SPLITS, Facts, Graph
from kgflat.graph.queries import among, distinct, facts_of

type Task = Literal["edit", "add"]

NO_ANSWER = -1
_FORMAT_VERSION = 1
_METADATA_FILE, _ARRAYS_FILE = "edit-set.json", "edits.safetensors"
_COLUMNS = {"train": 5, "valid": 5, "test": 5, "train_locality": 4, "test_locality": 4, "withheld": 4}


@dataclass(frozen=True, eq=False, repr=False)
class EditSet:
    """Edits to a model of `graph`, and locality examples, whose answers no edit should disturb."""

    name: str
    task: Task
    graph: Graph  # what the base model was trained on, with its wrong facts
    train: np.ndarray  # [edits, 5], like the next two
    valid: np.ndarray
    test: np.ndarray
    train_locality: np.ndarray  # [examples, 4], like the next
    test_locality: np.ndarray
    withheld: Facts  # true facts that the graph lacks, those of the edits among them
    rebuilt: bool  # whether our builder made it, and not KGEditor's authors
    origin: dict[str, Any] = field(default_factory=dict)  # the builder's recipe and findings

    def __post_init__(self) -> None:
        for name, columns in _COLUMNS.items():
            rows = np.array(getattr(self, name), dtype=np.int64, order="C").reshape(-1, columns)
            rows.setflags(write=False)
            object.__setattr__(self, name, rows)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(getattr(self, name))}" for name in _COLUMNS)
        return f"EditSet({self.label!r}, {sizes})"

    @property
    def label(self) -> str:
        """The name under which its figures are reported."""
        return f"{self.name} (rebuilt)" if self.rebuilt else self.name

    def split(self, name: str) -> np.ndarray:
        """One split's edits, `[edits, 5]`."""
        if name not in SPLITS:
            raise KGFlatError(f"unknown split {name!r}; choose from {', '.join(SPLITS)}")
        return getattr(self, name)

    def true_facts(self) -> Facts:
        """What filtered ranks leave out. An edit's old answer is a rival all the same."""
        return np.concatenate([*(self.graph.split(name) for name in SPLITS), self.withheld])

    def content_hash(self) -> str:
        digest = hashlib.sha256(f"{self.task} {self.graph.content_hash}".encode())
        digest.update(safetensors.numpy.save(self._arrays()))
        return digest.hexdigest()

    def overlaps(self) -> list[str]:
        """Every way in which training could see what is held out. A sound set has none."""
        found = []
        for first, second in combinations(SPLITS, 2):
            these, those = self.split(first), self.split(second)
            if among(facts_of(these), facts_of(those)).any() or among(these[:, :3], those[:, :3]).any():
                found.append(f"the {first} and {second} edits share a fact or a query")
            if self.task == "add" and np.intersect1d(self._unseen(these), self._unseen(those)).size:
                found.append(f"the {first} and {second} edits share a new entity")
        edits = np.concatenate([self.train, self.valid, self.test])
        if among(facts_of(edits), self.graph.train).any():
            found.append("an edit's new fact is a training fact")
        if among(self.train_locality[:, :3], self.test_locality[:, :3]).any():
            found.append("the training and test locality examples share a query")
        if among(np.concatenate([self.train_locality, self.test_locality])[:, :3], edits[:, :3]).any():
            found.append("a locality example has an edit's query")
        return found

    def _unseen(self, edits: np.ndarray) -> np.ndarray:
        return np.setdiff1d(edits[:, [0, 3]], self.graph.train[:, [0, 2]])

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _COLUMNS}

    def save(self, folder: str | PathLike[str]) -> None:
        """Write all but the graph, which the base model's run holds."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        metadata = {name: getattr(self, name) for name in ("name", "task", "rebuilt", "origin")}
        metadata |= {"format_version": _FORMAT_VERSION, "hash": self.content_hash()}
        (folder / _ARRAYS_FILE).write_bytes(safetensors.numpy.save(self._arrays()))
        (folder / _METADATA_FILE).write_text(json.dumps(metadata, indent=2), encoding="utf-8")

    @classmethod
    def read(cls, folder: str | PathLike[str], graph: Graph) -> EditSet:
        """The inverse of `save`."""
        folder = Path(folder)
        try:
            metadata = json.loads((folder / _METADATA_FILE).read_bytes())
            if (version := metadata.pop("format_version")) != _FORMAT_VERSION:
                raise ValueError(
                    f"its format version is {version!r}, and this kgflat reads {_FORMAT_VERSION}"
                )
            expected = metadata.pop("hash")
            metadata |= safetensors.numpy.load((folder / _ARRAYS_FILE).read_bytes())
            edits = cls(graph=graph, **metadata)
            if edits.content_hash() != expected:
                raise ValueError("it was altered, or was made for another graph")
        except KeyError as error:
            raise KGFlatError(f"cannot read the edit set in {folder}: it lacks {error}") from error
        except (AttributeError, OSError, TypeError, ValueError, SafetensorError) as error:
            raise KGFlatError(f"cannot read the edit set in {folder}: {error}") from error
        return edits


def old_facts(edits: np.ndarray) -> Facts:
    """The wrong facts that these edits replace."""
    return distinct(facts_of(edits[edits[:, 4] != NO_ANSWER][:, [0, 1, 2, 4]]))


def as_edits(examples: np.ndarray) -> np.ndarray:
    """Edits that give these examples' answers, and replace none."""
    return np.column_stack([examples, np.full(len(examples), NO_ANSWER)])


def held_out_locality(queries: int) -> int:
    """How many of so many locality queries are for testing."""
    return min(2000, queries // 2)
