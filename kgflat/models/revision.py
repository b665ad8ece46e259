"""All that accumulated edits have changed in a model, and the one file that stores it."""

import hashlib
import json
import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open

from kgflat.edit_log import log_lines
from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.graph.graph import Facts
from kgflat.models.slots import Slots

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
FILE = "edits.safetensors"


class Newcomer(NamedTuple):
    """An entity or a relation that was added after training."""

    id: str
    name: str
    description: str


def no_facts() -> Facts:
    return np.empty((0, 4), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Revision:
    """It never changes, so going back to an earlier one is exact."""

    entities: tuple[Newcomer, ...] = ()
    relations: tuple[Newcomer, ...] = ()
    added: Facts = field(default_factory=no_facts)
    removed: Facts = field(default_factory=no_facts)
    slots: Slots = field(default_factory=Slots)
    log: tuple[dict[str, Any], ...] = ()  # the editor's own records, in JSON's types
    last_id: int = 0  # of the latest edit, even if it was undone
    stamp: str = field(default_factory=lambda: uuid4().hex)

    def changed(self, **changes: Any) -> Revision:
        return replace(self, **changes, stamp=uuid4().hex)

    def grow(self, graph: Graph) -> Graph:
        """The graph with the newcomers appended."""
        if not self.entities and not self.relations:
            return graph
        return replace(
            graph,
            entities=(*graph.entities, *(each.id for each in self.entities)),
            entity_names=(*graph.entity_names, *(each.name for each in self.entities)),
            entity_descriptions=(*graph.entity_descriptions, *(each.description for each in self.entities)),
            relations=(*graph.relations, *(each.id for each in self.relations)),
            relation_names=(*graph.relation_names, *(each.name for each in self.relations)),
        )

    def to_bytes(self) -> bytes:
        tensors = vars(self.slots) | {
            "added": torch.tensor(self.added),
            "removed": torch.tensor(self.removed),
        }
        records = {name: getattr(self, name) for name in ("entities", "relations", "log", "last_id")}
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "stamp": self.stamp,
            "records": json.dumps(records),
        }
        tensors = {name: part.contiguous() for name, part in tensors.items()}
        return safetensors.torch.save(
            tensors, metadata | {"checksum": _checksum(tensors, metadata["records"])}
        )

    @classmethod
    def read(cls, folder: Path, known: Revision | None = None) -> Revision | None:
        """The revision in a model's folder, if it has one. `known` spares reading one that is unchanged."""
        if not (folder / FILE).exists():
            return None
        with safe_open(folder / FILE, "pt") as file:
            metadata = file.metadata()
            if (version := metadata["format_version"]) != str(FORMAT_VERSION):
                raise KGFlatError(
                    f"{folder / FILE} has format version {version}, and this kgflat reads {FORMAT_VERSION}"
                )
            if known is not None and known.stamp == metadata["stamp"]:
                return known
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        # Release 0.2.0 wrote none.
        if "checksum" in metadata and metadata["checksum"] != _checksum(tensors, metadata["records"]):
            raise KGFlatError(f"{folder / FILE} is damaged: it was altered after it was saved")
        records = json.loads(metadata["records"])
        return cls(
            entities=tuple(Newcomer(*each) for each in records["entities"]),
            relations=tuple(Newcomer(*each) for each in records["relations"]),
            added=tensors.pop("added").numpy(),
            removed=tensors.pop("removed").numpy(),
            slots=Slots(**tensors),
            log=tuple(records["log"]),
            last_id=records["last_id"],
            stamp=metadata["stamp"],
        )


def _checksum(tensors: dict[str, torch.Tensor], records: str) -> str:
    return hashlib.sha256(safetensors.torch.save(tensors, {"records": records})).hexdigest()


def rescue_log(run: Path, folder: Path, seen: Collection[str]) -> None:
    """Before the model in `folder` is replaced, keep its log, unless the new model descends from it."""
    try:
        stored = Revision.read(folder)
    except Exception:  # a damaged run must stay replaceable
        return
    if stored is not None and stored.log and stored.stamp not in seen:
        path = run / f"replaced-edits-{datetime.now(UTC):%Y%m%d-%H%M%S}-{stored.stamp[:4]}.jsonl"
        path.write_text(log_lines(stored.log), encoding="utf-8")
        logger.warning("the replaced model had edits; `kgeditor edit --file %s` applies them again", path)
