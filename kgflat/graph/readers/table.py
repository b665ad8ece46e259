"""Columns of text that remember which line each row came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from kgflat.errors import KGFlatError
from kgflat.graph.limits import LIMITS, require_within
from kgflat.graph.readers.opening import checked_blocks

_EXCERPT_WIDTH = 80

type _Column = pl.Series  # a dataclass evaluates its fields' types, and few commands need polars


@dataclass(frozen=True)
class Table:
    """Row i was found at `f"{place} {numbers[i]}"`, as in "train.tsv, line 7".

    An empty cell is "", and a cell past the end of a short row is null.
    """

    place: str
    numbers: _Column
    columns: Sequence[_Column]
    labels: Sequence[str] | None = None  # where the format, or a header, names the columns
    names: Sequence[tuple[int, Table]] = ()  # of facts: a column, and the ids and names that stood beside it

    @classmethod
    def of(cls, place: str, columns: Sequence[pl.Series], labels: Sequence[str] | None = None) -> Table:
        """Numbers the rows from 0, as Python does."""
        return cls(place, pl.int_range(len(columns[0]) if columns else 0, eager=True), columns, labels)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def source(self) -> str:
        """The place without its last word, as in "train.tsv"."""
        return self.place.rpartition(" ")[0].removesuffix(",") or "the rows"

    def row(self, row: int) -> list[str]:
        return [column[row] or "" for column in self.columns]

    def where(self, row: int) -> str:
        return f"{self.place} {self.numbers[row]}"

    def error(self, row: int, problem: str) -> KGFlatError:
        return KGFlatError(f"{self.where(row)}: {problem}")

    def refuse(self, is_bad: pl.Series, problem: Callable[[int], str]) -> None:
        """Raises for the first bad row, if there is one."""
        if is_bad.any():
            row = is_bad.arg_true()[0]
            raise self.error(row, problem(row))

    def from_row(self, row: int) -> Table:
        return replace(self, numbers=self.numbers[row:], columns=[column[row:] for column in self.columns])

    def filter(self, keep: pl.Series) -> Table:
        if keep.all():
            return self
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, numbers=self.numbers.filter(keep), columns=columns)

    def without_empty_rows(self) -> Table:
        filled = self.numbers.is_null()
        for column in self.columns:
            filled |= is_filled(column)
        return self.filter(filled)

    def select(self, columns: Sequence[int]) -> Table:
        labels = self.labels and [self.labels[column] for column in columns]
        return replace(self, columns=[self.columns[column] for column in columns], labels=labels)

    def cut(self, separator: str, width: int) -> Table:
        """Cuts whole lines into `width` stripped columns, and one more for whatever follows."""
        (lines,) = self.columns
        columns = lines.str.splitn(separator, width + 1).struct.unnest().get_columns()
        for index in range(width):
            columns[index] = columns[index].str.strip_chars()
        # Spreadsheets leave empty cells after the last column.
        columns[width] = columns[width].str.replace_all(separator, " ", literal=True).str.strip_chars()
        return replace(self, columns=columns)

    def split(self, separator: str, width: int, expected: str) -> Table:
        """Cuts whole lines into exactly `width` columns. Quotes are ordinary characters."""
        table, (lines,) = self.cut(separator, width), self.columns
        self.refuse(
            table.columns[width - 1].is_null() | is_filled(table.columns[width]),
            lambda row: (
                f"expected {expected}, but found {lines[row].count(separator) + 1} in {excerpt(lines[row])}"
            ),
        )
        return table.select(range(width))

    def require_unique(self, column: int) -> None:
        values = self.columns[column]

        def problem(row: int) -> str:
            first = (values == values[row]).arg_true()[0]
            return f"{excerpt(values[row])} is already on line {self.numbers[first]}"

        self.refuse(~values.is_first_distinct(), problem)

    def require_short(self, column: int, what: str) -> None:
        """`what` is one of the limits."""
        values = self.columns[column]
        if (values.str.len_bytes() > LIMITS[what]).any():  # quicker than counting characters
            longest = values.str.len_chars().arg_max() or 0
            require_within(what, len(values[longest]), self.where(longest))

    def look_up(self, column: int, known: pl.Series, expected: str) -> NDArray[np.int64]:
        """Where each of a column's values is among the distinct values `known`, [rows]."""
        values = self.columns[column]
        found = positions(values, known)
        self.refuse(found.is_null(), lambda row: f"{excerpt(values[row])} is not {expected}")
        return found.to_numpy().astype(np.int64)


def is_filled(column: pl.Series) -> pl.Series:
    return (column.str.len_bytes() > 0).fill_null(False)


def positions(values: pl.Series, known: pl.Series) -> pl.Series:
    """Where each value is among the distinct values `known`, or null."""
    numbered = known.to_frame("value").with_row_index()
    return values.to_frame("value").join(numbered, on="value", how="left", maintain_order="left")["index"]


def read_text(path: Path) -> str:
    return "".join(checked_blocks(path))


def read_lines(path: Path, keep_blank: bool = False) -> Table:
    """A file's lines as one column."""
    # Not splitlines(), which also breaks at characters that descriptions hold, such as U+2028.
    parts = [
        pl.Series(block.removesuffix("\n").split("\n"), dtype=pl.String) for block in checked_blocks(path)
    ]
    lines = pl.concat(parts or [pl.Series(dtype=pl.String)])
    table = Table(f"{path}, line", pl.int_range(1, len(lines) + 1, eager=True), [lines])
    return table if keep_blank else table.filter(lines.str.contains(r"\S"))


def excerpt(text: str) -> str:
    """A user's text, quoted, escaped and short enough for a one-line message."""
    return repr(text if len(text) <= _EXCERPT_WIDTH else text[:_EXCERPT_WIDTH] + "...")
