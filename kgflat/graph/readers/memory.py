"""Facts given in Python: tuples, or a pandas or polars DataFrame."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from kgflat.errors import KGFlatError
from kgflat.graph.graph import Graph, fact_values
from kgflat.graph.readers.assembly import assemble_training_facts
from kgflat.graph.readers.headers import named_columns, warn_of_unknown_headers, without_header
from kgflat.graph.readers.table import Table

_NAME = "facts"


@runtime_checkable
class DataFrame(Protocol):
    """What pandas and polars frames share, so that neither library need be imported."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, column: Any, /) -> Any: ...


def read_tuples(facts: Iterable[object]) -> Graph:
    rows: list[tuple[Any, ...]] = []
    for number, fact in enumerate(facts):
        try:
            rows.append(fact_values(fact))
        except KGFlatError as error:
            raise KGFlatError(f"row {number}: {error}") from None
        if len(rows[-1]) != len(rows[0]):
            raise KGFlatError(
                f"row {number}: {fact!r} has {len(rows[-1])} values, but row 0 has {len(rows[0])}"
            )
    if not rows:
        raise KGFlatError("the graph is empty: it has no training facts")
    return _assemble_unnamed_columns(_table("row", zip(*rows, strict=True)))


def read_frame(frame: DataFrame) -> Graph:
    """Columns are taken by name if they have the usual names, and otherwise by position."""
    labels = list(frame.columns)
    if len(set(labels)) != len(labels) or len(labels) not in (3, 4):
        raise KGFlatError(
            f"a DataFrame needs the columns head, relation, tail and maybe time, but has {labels!r}"
        )
    table = _table("DataFrame row", (frame[label].to_list() for label in labels))
    if columns := named_columns([str(label) for label in labels], "DataFrame"):
        return assemble_training_facts(_NAME, table.select(columns))
    return _assemble_unnamed_columns(table)


def _assemble_unnamed_columns(table: Table) -> Graph:
    """The first row may be the header of a file that the user read as data."""
    if len(table):
        table = without_header(table)
    warn_of_unknown_headers([table])
    return assemble_training_facts(_NAME, table)


def _table(place: str, columns: Iterable[Iterable[object]]) -> Table:
    texts = [["" if _is_missing(value) else str(value).strip() for value in column] for column in columns]
    return Table(place, range(len(texts[0])), texts)


def _is_missing(value: object) -> bool:
    """None, NaN, or pandas' NA and NaT, but never a string that spells one of them."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")
