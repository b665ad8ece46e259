"""Turns tables of facts into a graph, whichever layout they came from."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from kgflat.errors import KGFlatError
from kgflat.graph.graph import Facts, Graph
from kgflat.graph.readers.table import Table
from kgflat.graph.timeline import Timeline

logger = logging.getLogger(__name__)

ENTITY_COLUMNS = (0, 2)
RELATION_COLUMNS = (1,)
_TIME_COLUMN = 3
_COLUMN_NAMES = ("head", "relation", "tail", "time")


@dataclass(frozen=True)
class Vocabulary:
    """The entities or the relations. Facts and texts refer to each by a key: its id or its number."""

    ids: tuple[str, ...]
    index_by_key: Mapping[str, int]
    expected: str  # completes "'x' is not ..." for a key that is unknown
    name_by_key: Mapping[str, str] = field(default_factory=dict)
    description_by_key: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_ids(cls, ids: Iterable[str], expected: str) -> "Vocabulary":
        ids = tuple(ids)
        return cls(ids, {id_: index for index, id_ in enumerate(ids)}, expected)

    @classmethod
    def of_facts(cls, tables: Iterable[Table], columns: Collection[int]) -> "Vocabulary":
        """Sorted by id, so that numbering depends neither on row order nor on a fact's split."""
        ids = {id_ for table in tables for column in columns for id_ in table.columns[column]}
        return cls.of_ids(sorted(ids), "in any fact")

    def indices(self, table: Table, column: int) -> NDArray[np.int64]:
        return table.look_up(column, self.index_by_key, self.expected)

    def names(self) -> tuple[str, ...]:
        return tuple(
            self.name_by_key.get(key) or id_ for key, id_ in zip(self.index_by_key, self.ids, strict=True)
        )

    def descriptions(self) -> tuple[str, ...]:
        return tuple(self.description_by_key.get(key, "") for key in self.index_by_key)


def split_facts(lines: Table, separator: str | None) -> Table:
    """Cuts lines into three columns, or into four if the first line has four."""
    separated = "tab-separated" if separator else "space-separated"
    width = len(lines.columns[0][0].rstrip().split(separator))
    if width not in (3, 4):
        return lines.split(separator, 3, f"3 {separated} columns, or 4 with a time")
    return lines.split(separator, width, f"{width} {separated} columns like line {lines.numbers[0]}")


def assemble(name: str, splits: Mapping[str, Table], entities: Vocabulary, relations: Vocabulary) -> Graph:
    """`splits` holds the columns head, relation, tail and maybe time. A split may be absent."""
    splits = {split: table for split, table in splits.items() if len(table)}
    timeline = _find_timeline(list(splits.values()))

    def encode(split: str) -> Facts:
        if split not in splits:
            return np.empty((0, 4), dtype=np.int64)
        table = splits[split]
        _require_values(table)
        ticks = _ticks(table, timeline) if timeline else np.zeros(len(table), dtype=np.int64)
        return np.column_stack(
            [entities.indices(table, 0), relations.indices(table, 1), entities.indices(table, 2), ticks]
        )

    return Graph(
        name=name,
        entities=entities.ids,
        entity_names=entities.names(),
        entity_descriptions=entities.descriptions(),
        relations=relations.ids,
        relation_names=relations.names(),
        train=encode("train"),
        valid=encode("valid"),
        test=encode("test"),
        timeline=timeline,
    )


def assemble_training_facts(name: str, facts: Table) -> Graph:
    """A graph without texts or held-out facts."""
    entities = Vocabulary.of_facts([facts], ENTITY_COLUMNS)
    return assemble(name, {"train": facts}, entities, Vocabulary.of_facts([facts], RELATION_COLUMNS))


def _require_values(table: Table) -> None:
    for column_name, values in zip(_COLUMN_NAMES, table.columns, strict=False):
        if "" in values:
            raise table.error(values.index(""), f"the {column_name} is missing")


def _find_timeline(tables: list[Table]) -> Timeline | None:
    if not tables:
        return None
    first = tables[0]
    for table in tables:
        if len(table.columns) != len(first.columns):
            raise table.error(
                0, f"found {len(table.columns)} columns, but {first.where(0)} has {len(first.columns)}"
            )
    if len(first.columns) <= _TIME_COLUMN:
        return None
    if all(time in ("-1", "0", "1") for table in tables for time in table.columns[_TIME_COLUMN]):
        logger.warning(
            "%s: read the fourth column as times, though it holds only -1, 0 or 1;"
            " if these are labels, remove the column and the false facts",
            first.where(0),
        )
    try:
        return Timeline.for_time(first.columns[_TIME_COLUMN][0])
    except KGFlatError as error:
        raise first.error(0, str(error)) from None


def _ticks(table: Table, timeline: Timeline) -> NDArray[np.int64]:
    times = table.columns[_TIME_COLUMN]
    tick_by_time: dict[str, int] = {}
    for time in dict.fromkeys(times):
        try:
            tick_by_time[time] = timeline.parse(time)
        except KGFlatError as error:
            raise table.error(times.index(time), str(error)) from None
    return table.look_up(_TIME_COLUMN, tick_by_time, "a time")
