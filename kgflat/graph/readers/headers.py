"""Tells titles and a row of column names from the rows below."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

from kgflat.errors import KGFlatError
from kgflat.graph.options import ReadOptions, set_option
from kgflat.graph.readers.column_names import candidates, is_column_word, plain, role
from kgflat.graph.readers.table import Table, excerpt

logger = logging.getLogger(__name__)

_SEARCHED_ROWS = 30
_LETTER_HEADERS = ("hrt", "htr", "spo", "sro")


def below_header(table: Table, options: ReadOptions, first_number: int) -> Table:
    """The rows of facts, labelled by their header if they have one. Rows are numbered from `first_number`."""
    if table.labels is not None or options.header == 0 or not len(table):
        return table
    if options.header is not None:
        row = table.numbers.index_of(options.header - 1 + first_number)
        if row is None:
            raise KGFlatError(f"{table.place} {options.header} is empty, so it cannot be the header")
        return cut_header(table, row)
    row = find_row(table, lambda cells: _is_header(cells, options.wanted_columns))
    if row is None or _is_toy_fact(table, row):
        return _without_titles(table, find_row(table, lambda cells: _count_filled(cells) > 1) or 0)
    if all(_count_filled(table.row(above)) < 3 for above in range(row)):
        return cut_header(table, row)
    if not any(map(is_column_word, table.row(row))):
        return table
    raise table.error(
        row,
        "this looks like a header, but rows above it look like facts; to skip those,"
        f" {set_option('header', str(table.numbers[row] + 1 - first_number))}, or to 0 if this is a fact",
    )


def find_row(table: Table, fits: Callable[[list[str]], bool]) -> int | None:
    return next((row for row in range(min(len(table), _SEARCHED_ROWS)) if fits(table.row(row))), None)


def cut_header(table: Table, row: int) -> Table:
    labels = table.row(row)
    rows = replace(_without_titles(table, row).from_row(1), labels=labels)
    repeats = (column == label for column, label in zip(rows.columns, labels, strict=True) if label)
    rows.refuse(reduce(and_, repeats), lambda _: "the header is repeated here; remove this line")
    return rows


def _without_titles(table: Table, count: int) -> Table:
    if count:
        title = excerpt(" ".join(filter(None, table.row(0))))
        more = f", and {count - 1} more rows below it" if count > 1 else ""
        logger.warning("%s: skipped the title %s%s", table.where(0), title, more)
    return table.from_row(count)


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_toy_fact(table: Table, row: int) -> bool:
    """Whether a row such as (e1, r, e2) is alone, or has a value of another row."""
    cells = list(filter(None, table.row(row)))
    if not any(cell[-1].isdecimal() and role(cell) is not None for cell in cells):
        return False
    return len(table) == 1 or sum(column.is_in(cells).sum() for column in table.columns) > len(cells)


def _is_header(cells: Sequence[str], wanted: Sequence[str]) -> bool:
    if named := [plain(name) for name in wanted if not name.isdecimal()]:
        return set(named) <= set(map(plain, cells))
    found = candidates(cells)[:3]
    if not all(found) or any(cell[:1].isdecimal() for cell in cells):
        return False
    # Single letters are common ids in toy graphs, so they name columns only in the usual orders.
    letters = "".join(cells[column] for column in sorted(columns[0] for columns in found)).lower()
    return len(letters) > 3 or letters in _LETTER_HEADERS


def require_same_header(table: Table, first: Table) -> None:
    """The option `header` holds for all files of a folder, and must not cost one of them a fact."""
    own, usual = (", ".join(filter(None, each.labels or [])) for each in (table, first))
    if own.casefold() != usual.casefold():
        raise KGFlatError(
            f"{table.source}: the reading option `header` makes {excerpt(own)} its header, but {first.source}"
            f" has {excerpt(usual)}; give every file the same header"
        )
