"""Columns of text that remember which line each row came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kgflat.errors import KGFlatError

_EXCERPT_WIDTH = 80


@dataclass(frozen=True)
class Table:
    """Row i was found at `f"{place} {numbers[i]}"`, as in "train.tsv, line 7"."""

    place: str
    numbers: Sequence[int]
    columns: Sequence[Sequence[str]]

    def __len__(self) -> int:
        return len(self.numbers)

    def row(self, row: int) -> list[str]:
        return [column[row] for column in self.columns]

    def where(self, row: int) -> str:
        return f"{self.place} {self.numbers[row]}"

    def error(self, row: int, problem: str) -> KGFlatError:
        return KGFlatError(f"{self.where(row)}: {problem}")

    def without_first_row(self) -> "Table":
        return Table(self.place, self.numbers[1:], [column[1:] for column in self.columns])

    def select(self, columns: Sequence[int]) -> "Table":
        return replace(self, columns=[self.columns[column] for column in columns])

    def split(self, separator: str | None, width: int, expected: str) -> "Table":
        """Cuts a table of whole lines into `width` stripped columns. None cuts at any whitespace.

        Quotes are ordinary characters: benchmark texts hold unbalanced ones.
        """
        (lines,) = self.columns
        cells: list[str] = []
        for row, line in enumerate(lines):
            values = line.split(separator)
            if len(values) != width:
                # Spreadsheets leave empty cells after the last column.
                if len(values) < width or "".join(values[width:]).strip():
                    raise self.error(row, f"expected {expected}, but found {len(values)} in {excerpt(line)}")
                del values[width:]
            cells += values
        if separator is not None:
            cells = [cell.strip() for cell in cells]
        return replace(self, columns=[cells[column::width] for column in range(width)])

    def require_unique(self, column: int) -> None:
        first_rows: dict[str, int] = {}
        for row, value in enumerate(self.columns[column]):
            if (first := first_rows.setdefault(value, row)) != row:
                raise self.error(row, f"{excerpt(value)} is already on line {self.numbers[first]}")

    def look_up(self, column: int, known: Mapping[str, int], expected: str) -> NDArray[np.int64]:
        """The number that `known` gives each of a column's values, [rows]."""
        values = self.columns[column]
        try:
            return np.fromiter(map(known.__getitem__, values), dtype=np.int64, count=len(values))
        except KeyError as error:
            (value,) = error.args
            raise self.error(values.index(value), f"{excerpt(value)} is not {expected}") from None


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise KGFlatError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise KGFlatError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise KGFlatError(f"{path} holds NUL bytes, so it is not plain text; save the file as UTF-8")
    return text


def read_lines(path: Path) -> Table:
    """A file's lines as one column, without the blank ones."""
    # Not splitlines(), which also breaks at characters that descriptions hold, such as U+2028.
    lines = read_text(path).split("\n")
    numbers = [number for number, line in enumerate(lines, start=1) if line.strip()]
    return Table(f"{path}, line", numbers, [[lines[number - 1] for number in numbers]])


def excerpt(text: str) -> str:
    """A user's text, quoted, escaped and short enough for a one-line message."""
    return repr(text if len(text) <= _EXCERPT_WIDTH else text[:_EXCERPT_WIDTH] + "...")
