"""Facts given in Python. No library is imported to recognise its objects."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import polars as pl

from kgflat.errors import KGFlatError
from kgflat.graph.graph import Graph
from kgflat.graph.limits import require_within
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.assembly import assemble
from kgflat.graph.readers.columns import fact_columns
from kgflat.graph.readers.records import columns_of, text_column
from kgflat.graph.readers.table import Table, excerpt

_NAME = "facts"
_PYKEEN_SPLITS = {"train": "training", "valid": "validation", "test": "testing"}


def is_pykeen_dataset(source: object) -> bool:
    return hasattr(getattr(source, "training", None), "mapped_triples")


def read_pykeen_dataset(dataset: object, options: ReadOptions) -> Graph:
    factories = {split: getattr(dataset, name, None) for split, name in _PYKEEN_SPLITS.items()}
    splits = {split: _factory_facts(factory) for split, factory in factories.items() if factory is not None}
    return assemble(_NAME, splits, options)


def read_object(source: Any, options: ReadOptions) -> Graph:
    """A DataFrame, a PyKEEN triples factory, or rows; with every fact in training."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, Sized):
        require_within("rows", len(source), type(source).__name__)
    if hasattr(source, "mapped_triples"):
        return assemble(_NAME, {"train": _factory_facts(source)}, options)
    if hasattr(source, "columns"):
        table = _frame_table(source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        table = _rows_table(source)
    else:
        raise KGFlatError(
            f"cannot load a graph from {type(source).__name__}: give a name, a path, a DataFrame or tuples"
        )
    return assemble(
        _NAME, {"train": fact_columns(table.without_empty_rows(), options, is_typed=True)}, options
    )


def _rows_table(facts: Iterable[Any]) -> Table:
    rows: list[Any] = []
    # A set's order differs from run to run, and the split must not.
    for number, fact in enumerate(sorted(facts, key=repr) if isinstance(facts, set | frozenset) else facts):
        is_row = isinstance(fact, Sequence | np.ndarray | dict) and not isinstance(fact, str | bytes)
        if not is_row or (rows and isinstance(fact, dict) != isinstance(rows[0], dict)):
            raise KGFlatError(
                f"row {number}: a fact is (head, relation, tail) or (head, relation, tail, time),"
                f" not {excerpt(str(fact))}"
            )
        rows.append(fact)
        require_within("rows", len(rows), "the facts")
    return Table.of("row", *columns_of(rows, "the facts"))


def _frame_table(frame: Any) -> Table:
    labels = [str(label) for label in frame.columns]
    require_within("columns", len(labels), "DataFrame")
    if len(set(labels)) != len(labels) or len(labels) < 3:
        raise KGFlatError(
            f"a DataFrame needs the columns head, relation, tail and maybe time, but has {labels!r}"
        )
    found = (frame[label] for label in frame.columns)
    columns = [text_column(column if isinstance(column, pl.Series) else column.to_list()) for column in found]
    # The libraries' own labels say nothing, and the first row may then be a file's header.
    is_unnamed = all(label.removeprefix("column_").isdecimal() for label in labels)
    return Table.of("DataFrame row", columns, None if is_unnamed else labels)


def _factory_facts(factory: Any) -> Table:
    """`mapped_triples` never holds the inverse triples that PyKEEN adds for training."""
    numbers = np.asarray(factory.mapped_triples).reshape(-1, 3)
    require_within("facts", len(numbers), "the triples factory")
    columns = []
    for column, mapping in enumerate(("entity_to_id", "relation_to_id", "entity_to_id")):
        values = pl.Series(numbers[:, column])
        if ids := getattr(factory, mapping, None):  # a CoreTriplesFactory has only numbers
            values = values.replace_strict(list(ids.values()), text_column(ids), return_dtype=pl.String)
        columns.append(text_column(values))
    return Table.of("triple", columns)
