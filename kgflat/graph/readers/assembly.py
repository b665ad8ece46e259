"""Turns tables of facts into a graph, whichever format they came from."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgflat.graph.graph import SPLITS, Graph
from kgflat.graph.limits import require_within
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.naming import readable_names
from kgflat.graph.readers.table import Table, positions
from kgflat.graph.readers.texts import with_names_beside
from kgflat.graph.readers.times import read_times

_ENTITY_COLUMNS = (0, 2)
_RELATION_COLUMNS = (1,)


@dataclass(frozen=True)
class Vocabulary:
    """The entities or the relations. Facts refer to each by a key: a spelling of its id, or its number."""

    ids: pl.Series
    keys: pl.Series
    index_by_key: NDArray[np.int64]  # [keys]
    expected: str  # completes "'x' is not ..." for a key that is unknown

    @classmethod
    def listed(cls, ids: pl.Series, keys: pl.Series, expected: str) -> Vocabulary:
        return cls(ids, keys, np.arange(len(ids)), expected)

    @classmethod
    def of_facts(cls, tables: Iterable[Table], columns: Collection[int]) -> Vocabulary:
        """Sorted by id, so that numbering depends neither on row order nor on a fact's split."""
        found = [table.columns[column].unique().alias("") for table in tables for column in columns]
        keys = pl.concat([pl.Series(dtype=pl.String), *found]).unique().sort()
        composed = keys.str.normalize("NFC")  # macOS writes an accent as a character of its own
        if composed.equals(keys):
            return cls.listed(composed, composed, "in any fact")
        ids = composed.unique().sort()
        return cls(ids, keys, positions(composed, ids).to_numpy().astype(np.int64), "in any fact")

    def indices(self, table: Table, column: int) -> NDArray[np.int64]:
        return self.index_by_key[table.look_up(column, self.keys, self.expected)]


def assemble(
    name: str,
    splits: Mapping[str, Table],
    options: ReadOptions,
    entities: Vocabulary | None = None,
    relations: Vocabulary | None = None,
) -> Graph:
    """`splits` holds the columns head, relation, tail and maybe time. A split may be absent."""
    splits = {split: table for split, table in splits.items() if len(table)}
    where = f"the graph {name!r}"
    require_within("facts", sum(map(len, splits.values())), where)
    relations = relations or Vocabulary.of_facts(splits.values(), _RELATION_COLUMNS)
    require_within("relations", len(relations.ids), where)
    entities = entities or Vocabulary.of_facts(splits.values(), _ENTITY_COLUMNS)
    require_within("entities", len(entities.ids), where)
    timeline, ticks = read_times(list(splits.values()), options)
    facts = {split: np.empty((len(splits.get(split, ())), 4), dtype=np.int64) for split in SPLITS}
    for (split, table), split_ticks in zip(splits.items(), ticks, strict=True):
        facts[split][:, 3] = split_ticks
        for column, vocabulary in enumerate((entities, relations, entities)):
            facts[split][:, column] = vocabulary.indices(table, column)
    entity_ids, entity_names = _ids_and_names(entities.ids)
    relation_ids, relation_names = _ids_and_names(relations.ids)
    graph = Graph(
        name=name,
        entities=entity_ids,
        entity_names=entity_names,
        entity_descriptions=("",) * len(entity_ids),
        relations=relation_ids,
        relation_names=relation_names,
        train=facts["train"],
        valid=facts["valid"],
        test=facts["test"],
        timeline=timeline,
    )
    return with_names_beside(graph, [names for table in splits.values() for names in table.names])


def _ids_and_names(ids: pl.Series) -> tuple[tuple[str, ...], tuple[str, ...]]:
    names, as_tuple = readable_names(ids), tuple(ids.to_list())
    return as_tuple, as_tuple if names.equals(ids) else tuple(names.to_list())
