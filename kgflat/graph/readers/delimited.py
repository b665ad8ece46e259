"""Cuts the lines of a TSV or CSV file into cells.

Polars cuts the lines, and `csv` reads those in which quotes hide a separator or a line break. Neither would
do alone: `polars.read_csv` tells no line numbers and takes no stray quotes, and `csv` is slow.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from kgflat.graph.limits import LIMITS, require_within
from kgflat.graph.options import ReadOptions, set_option
from kgflat.graph.readers.table import Table, excerpt, is_filled, read_lines

_SEPARATORS = "\t,;|"
_SAMPLE_LINES = 200
_EXCEL_HINT = re.compile(r"sep=(.)", re.IGNORECASE)
_AS_CHARACTERS = f"if quotes are ordinary characters, {set_option('quotes', 'false')}"
_QUOTED_CELL = r'^"(?:[^"]|"")*"$'


def read_delimited(path: Path, options: ReadOptions, least_width: int, known: Iterable[str]) -> Table:
    """Every row that has a value, titles and header included. `known` are ids with which a row may start."""
    lines = read_lines(path, keep_blank=True)
    hint = _EXCEL_HINT.fullmatch(lines.columns[0][0]) if len(lines) else None
    lines = lines.from_row(1) if hint else lines
    with _long_cells():
        separator = options.delimiter or (hint and hint[1]) or _find_separator(lines, least_width)
        has_quotes = options.quotes and lines.columns[0].str.contains('"', literal=True).any()
        records, is_rest = _quoted_records(lines, separator, known) if has_quotes else ({}, None)
    if separator == " ":
        lines = replace(lines, columns=[lines.columns[0].str.strip_chars().str.replace_all(" +", " ")])
    sample = _sample(lines)
    width = max(least_width + 1, *(line.count(separator) + 1 for line in sample), 0)
    width = max([width, *map(len, list(records.values())[:_SAMPLE_LINES])])
    require_within("columns", width, path)
    table = lines.cut(separator, width)
    if is_rest is not None:
        table = _with_records(table, records).filter(~is_rest)
    table.refuse(
        is_filled(table.columns[width]),
        lambda _: "this row has more cells than those above it; quote text that holds the separator",
    )
    return table.select(range(width)).without_empty_rows()


@contextmanager
def _long_cells() -> Iterator[None]:
    """`csv` has only a global setting for this."""
    previous = csv.field_size_limit(LIMITS["characters in a line"])
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _sample(lines: Table) -> list[str]:
    start = lines.columns[0].head(100 * _SAMPLE_LINES)
    return start.filter(start.str.contains(r"\S")).head(_SAMPLE_LINES).to_list()


def _find_separator(lines: Table, least_width: int) -> str:
    """The one that cuts most of the first rows into the same number of cells."""
    sample = _sample(lines)

    def agreement(separator: str) -> float:
        quote = None if separator == "\t" else '"'
        try:
            rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True, quotechar=quote))
        except csv.Error:
            return 0
        widths = Counter(len(row) for row in rows if len(row) >= least_width)
        return max(widths.values(), default=0) / max(len(rows), 1)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if scores["\t"] > 0.5:  # tabs hardly occur in text
        return "\t"
    if not scores[best[0]]:
        # Too few cells, whatever the separator. Spaces inside names must not make up for that.
        counts = {separator: sum(separator in line for line in sample) for separator in _SEPARATORS}
        usual = max(counts, key=counts.__getitem__)
        return " " if least_width > 2 and 2 * counts[usual] < len(sample) and agreement(" ") > 0.5 else usual
    if len(best) > 1 and least_width > 2 and "\t" not in best:
        raise lines.error(
            0,
            f"both {best[0]!r} and {best[1]!r} could separate the cells;"
            f" {set_option('separator', 'the right one')}",
        )
    return min(best, key="\n".join(sample).find)  # in a file of texts, it follows the id


def _quoted_records(
    lines: Table, separator: str, known: Iterable[str]
) -> tuple[dict[int, list[str]], pl.Series]:
    """The cells of each row that cannot be cut at every separator, and which lines continue such a row."""
    (texts,) = lines.columns
    mark = rf"\x{{{ord(separator):x}}}"
    cell = rf' *(?:"(?:[^"{mark}]|"")*" *|[^" {mark}][^{mark}]*)?'
    is_plain = texts.str.contains(rf"^{cell}(?:{mark}{cell})*$")
    if separator == " ":
        is_plain = ~texts.str.contains('"', literal=True)
    records: dict[int, list[str]] = {}
    rest: list[int] = []
    ids = cache(lambda: set(known))  # few files need them
    for row in (~is_plain).arg_true():
        if rest and row <= rest[-1]:
            continue
        following = (texts[index] + "\n" for index in range(row, len(texts)))
        reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            if separator == "\t":  # most TSV files are not quoted, and their texts hold stray quotes
                continue
            raise lines.error(
                row,
                f"a quoted cell does not end properly in {excerpt(texts[row])}; {_AS_CHARACTERS}",
            ) from None
        if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            continue  # two stray quotes, with whole rows between them
        if reader.line_num > 1 and _are_rows(texts.slice(row, reader.line_num), len(cells), separator, ids):
            raise lines.error(
                row,
                f"a quote joins this and what look like further rows, up to line"
                f" {lines.numbers[row + reader.line_num - 1]}; {_AS_CHARACTERS}",
            )
        records[row] = [cell.strip() for cell in cells]
        rest += range(row + 1, row + reader.line_num)
    return records, pl.repeat(False, len(texts), eager=True).scatter(rest, True)


def _are_rows(spanned: Iterable[str], width: int, separator: str, ids: Callable[[], set[str]]) -> bool:
    """Whether the lines of a record of `width` cells are rows between two stray quotes, and not one text."""
    first, *others = lines = [line for line in spanned if line.strip()]
    widths = {width, *(line.count(separator) + 1 for line in lines)}
    if len(widths) == 1 and width > 2:
        return True
    # Two cells are no proof: prose has commas too. But a space follows those, or they stand in a number.
    mark = re.escape(separator)
    prose = rf"^\d+{mark}\d" if f'{separator} "' in first else rf"^\d+{mark}\d|{mark} "
    rows = [line.split(separator) for line in others if separator in line and not re.search(prose, line)]
    if len(rows) == len(others) and (widths == {3, 4} or (widths == {2} and len(rows) > 1)):
        return True  # facts may lack their time
    return any(_first_value(row) in ids() for row in rows)


def _first_value(cells: Sequence[str]) -> str:
    return next(filter(None, (cell.strip(' "?') for cell in cells)), "")


def unquoted(column: pl.Series) -> pl.Series:
    cell = pl.first()
    bare = cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    cells = pl.when(cell.str.contains(_QUOTED_CELL)).then(bare.str.strip_chars()).otherwise(cell)
    return column.to_frame().select(cells).to_series()


def _with_records(table: Table, records: dict[int, list[str]]) -> Table:
    """Unquotes the cells that were cut, and puts the records in place of their rows."""
    width, columns = len(table.columns) - 1, []
    for index, column in enumerate(table.columns):
        columns.append(unquoted(column))
        if records:
            end = index + 1 if index < width else None
            values = ["".join(cells[index:end]) if index < len(cells) else None for cells in records.values()]
            columns[index].scatter(list(records), pl.Series(values, dtype=pl.String))
    return replace(table, columns=columns)
