"""The immutable graph that every other layer reads."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kgflat.errors import KGFlatError
from kgflat.graph.lookup import Lookup
from kgflat.graph.timeline import Time, Timeline
from kgflat.tables import html_table

SPLITS = ("train", "valid", "test")

type Facts = NDArray[np.int64]  # [facts, 4]: head, relation, tail, tick
type TextField = Literal["entity_names", "entity_descriptions", "relation_names"]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Entities, relations and three splits of facts.

    `entities` and `relations` hold the user's own ids. Each split is a read-only int64 array
    [facts, 4] of head, relation, tail and tick, where the tick is 0 on a static graph.
    `directions` says which ends of a fact evaluation asks for.
    """

    name: str
    entities: tuple[str, ...]
    entity_names: tuple[str, ...]
    entity_descriptions: tuple[str, ...]
    relations: tuple[str, ...]
    relation_names: tuple[str, ...]
    train: Facts
    valid: Facts
    test: Facts
    timeline: Timeline | None = None
    directions: tuple[str, ...] = ("tail", "head")

    def __post_init__(self) -> None:
        for split in SPLITS:
            # A copy, so that the caller's array neither changes the graph nor becomes read-only.
            facts = np.array(self.split(split), dtype=np.int64, order="C")
            facts = facts.reshape(len(facts), 4)
            facts.setflags(write=False)
            object.__setattr__(self, split, facts)
        if not len(self.train):
            raise KGFlatError(f"the graph {self.name!r} is empty: it has no training facts")

    def __reduce__(self) -> tuple[type[Graph], tuple[Any, ...]]:
        """Copies go through the constructor, which keeps their arrays read-only."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{split}={len(self.split(split))}" for split in SPLITS)
        return (
            f"Graph({self.name!r}, entities={len(self.entities)}, relations={len(self.relations)},"
            f" {sizes}{', temporal' if self.timeline else ''})"
        )

    def _repr_html_(self) -> str:
        sizes = [len(self.entities), len(self.relations), *(len(self.split(split)) for split in SPLITS)]
        header = ["Graph", "Entities", "Relations", "Training facts", "Validation facts", "Test facts"]
        first = [
            [self.entity_names[head], self.relation_names[relation], self.entity_names[tail]]
            + ([self.timeline.format(tick)] if self.timeline else [])
            for head, relation, tail, tick in self.train[:5].tolist()
        ]
        columns = ["Head", "Relation", "Tail", "Time"][: len(first[0])]
        return html_table(header, [[self.name, *sizes]]) + html_table(columns, first)

    def split(self, name: str) -> Facts:
        """One split's facts, [facts, 4]."""
        if name not in SPLITS:
            raise KGFlatError(f"unknown split {name!r}; choose from {', '.join(SPLITS)}")
        facts: Facts = getattr(self, name)
        return facts

    def facts(self, split: str) -> list[tuple[str, ...]]:
        """(head, relation, tail) in the user's ids, and on a temporal graph the time, or "" for none."""
        heads, relations, tails, ticks = self.split(split).T.tolist()
        columns = [
            [self.entities[head] for head in heads],
            [self.relations[relation] for relation in relations],
            [self.entities[tail] for tail in tails],
        ]
        if self.timeline:
            columns.append([self.timeline.format(tick) for tick in ticks])
        return list(zip(*columns, strict=True))

    def entity_index(self, id_or_name: str) -> int:
        """Tries ids, then exact names, then names in any case."""
        return self._entity_lookup.index(id_or_name)

    def relation_index(self, id_or_name: str) -> int:
        """Tries ids, then exact names, then names in any case."""
        return self._relation_lookup.index(id_or_name)

    def tick(self, time: Time | None) -> int:
        """The tick of any valid time. A static graph takes only None, whose tick is 0.

        A graph with undated facts takes None too, for their tick.
        """
        if self.timeline is None:
            if time is not None:
                raise KGFlatError(f"the graph {self.name!r} has no times, but got the time {str(time)!r}")
            return 0
        if time is None:
            if self.timeline.undated is not None:
                return self.timeline.undated
            example = self.timeline.format(int(self.train[0, 3]))
            raise KGFlatError(f"the graph {self.name!r} is temporal: give a time, such as {example}")
        return self.timeline.parse(time)

    def encode(self, facts: Iterable[Sequence[Any]]) -> Facts:
        """Turns (head, relation, tail[, time]) tuples of ids or names into [facts, 4]."""
        return np.array([self._encode_fact(fact) for fact in facts], dtype=np.int64).reshape(-1, 4)

    def _encode_fact(self, fact: Sequence[Any]) -> tuple[int, int, int, int]:
        head, relation, tail, *time = fact_values(fact)
        tick = self.tick(time[0] if time else None)
        return self.entity_index(head), self.relation_index(relation), self.entity_index(tail), tick

    @cached_property
    def content_hash(self) -> str:
        """Of the ids, texts and facts, whatever the graph is called."""
        texts = [
            self.entities,
            self.entity_names,
            self.entity_descriptions,
            self.relations,
            self.relation_names,
        ]
        sizes = [len(self.split(split)) for split in SPLITS]
        digest = hashlib.sha256(json.dumps([texts, sizes]).encode())
        for split in SPLITS:
            digest.update(self.split(split).astype("<i8", copy=False).ravel().data)
        if self.timeline and self.timeline.undated is not None:
            digest.update(b"undated %d" % self.timeline.undated)
        return digest.hexdigest()

    @cached_property
    def _entity_lookup(self) -> Lookup:
        return Lookup("entity", self.entities, self.entity_names, self.entity_descriptions)

    @cached_property
    def _relation_lookup(self) -> Lookup:
        return Lookup("relation", self.relations, self.relation_names)


def fact_values(fact: object) -> tuple[Any, ...]:
    """The three or four values of a fact that a user gave."""
    if isinstance(fact, Sequence | np.ndarray) and not isinstance(fact, str | bytes) and len(fact) in (3, 4):
        return tuple(fact)
    raise KGFlatError(f"a fact is (head, relation, tail) or (head, relation, tail, time), not {fact!r}")
