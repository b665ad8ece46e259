"""Tells titles and a row of column names from the rows below."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import polars as pl

from kgflat.errors import KGFlatError
from kgflat.graph.options import ReadOptions, set_option
from kgflat.graph.readers.column_names import candidates, plain, role
from kgflat.graph.readers.table import Table, excerpt

logger = logging.getLogger(__name__)

FEW_ROWS = 20
_RARE_SHARE = 0.05
_SEARCHED_ROWS = 30
_RELATION_LABELS = ("relation", "relationship", "predicate", "verb", "effect", "interaction", "association")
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
    if not any(map(_is_column_word, table.row(row))):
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


def _is_column_word(name: str) -> bool:
    """Toy graphs have ids such as h, e1 and node2."""
    return len(name) > 1 and not name[-1].isdecimal() and role(name) is not None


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


def doubt_first_row(table: Table, ends: Sequence[int], training: Table | None, is_part: bool) -> str | None:
    """Why the first row may be a title, or a header of unknown names.

    Args:
        ends: The columns of head, relation and tail.
        training: The graph's facts in another file.
        is_part: Whether these are a few of a graph's facts, so that many share nothing with the others.
    """
    if len(table) < 2:
        return None
    cells = list(filter(None, table.row(0)))
    if not is_part and len(cells) > 2 and cells == [str(number) for number in range(len(cells))]:
        return f"{', '.join(cells[:3])} look like the numbers that pandas gives to columns"
    numeric = [index for index, column in enumerate(table.columns) if _starts_with_usual_number(column)]
    if set(numeric) - set(ends):  # a time or a score
        return None
    facts = table.select(ends)
    head, relation, tail = facts.row(0)
    heads, relations, tails = (
        pl.concat([column[1:], training.columns[index]]) if training else column[1:]
        for index, column in enumerate(facts.columns)
    )
    if (relations == relation).any():
        return None
    shown = ", ".join(map(excerpt, (head, relation, tail)))
    column_words = sum(map(_is_column_word, (head, relation, tail)))
    if column_words > 1 or plain(relation) in _RELATION_LABELS:
        return f"{shown} look like the names of columns"
    are_few = len(relations) < FEW_ROWS
    if is_part or (numeric and are_few):
        return None
    lone = [name for name in (head, tail) if not ((heads == name) | (tails == name)).any()]
    if len(lone) == 2 and relations.n_unique() < len(relations):
        return f"{shown} occur in no other row, as in a header"
    # An entity may be called like a column, so one lone end is enough where relations hardly ever are lone.
    if lone and not are_few and relations.is_unique().sum() < _RARE_SHARE * len(relations):
        return f"{excerpt(lone[0])} and {excerpt(relation)} occur in no other row, as in a header"
    return None


def _starts_with_usual_number(column: pl.Series) -> bool:
    """Whether the first cell starts with a digit, and is written like one below it."""
    first, *others = (re.sub(r"\d+", "0", cell or "") for cell in column.head(_SEARCHED_ROWS))
    return first.startswith("0") and first in others


def require_same_header(table: Table, first: Table) -> None:
    """The option `header` holds for all files of a folder, and must not cost one of them a fact."""
    own, usual = (", ".join(filter(None, each.labels or [])) for each in (table, first))
    if own.casefold() != usual.casefold():
        raise KGFlatError(
            f"{table.source}: the reading option `header` makes {excerpt(own)} its header, but {first.source}"
            f" has {excerpt(usual)}; give every file the same header"
        )
