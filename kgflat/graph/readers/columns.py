"""Picks the columns of head, relation, tail and time from any table."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kgflat.errors import KGFlatError
from kgflat.graph.options import PartOptions, ReadOptions, set_option
from kgflat.graph.readers.column_names import candidates, is_remark, name_column, plain, rivals, role
from kgflat.graph.readers.headers import below_header
from kgflat.graph.readers.records import NESTED
from kgflat.graph.readers.table import Table, excerpt, is_filled
from kgflat.graph.readers.times import DATE_LIKE, NO_TIME
from kgflat.graph.readers.unknown_headers import FEW_ROWS, doubt_first_row

logger = logging.getLogger(__name__)

_ROLES = ("head", "relation", "tail", "time")
_CHOOSE = set_option("columns", "the names or numbers of head, relation, tail and any time")
_YEARS = (1001, 2200)  # scores come in per mille too
_COMPACT_DATE = r"^\d{4}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\.0+)?$"
_SAMPLE_ROWS = 10_000


def fact_columns(
    table: Table, options: ReadOptions, training: Table | None = None, is_typed: bool = False
) -> Table:
    """The facts in a table, without titles, header and extra columns.

    Args:
        training: For a file of held-out facts, the graph's training facts.
        is_typed: Whether the rows were written in Python.
    """
    table = below_header(table, options, first_number=0 if is_typed else 1)
    if not len(table):
        return table
    table = _trimmed(table)
    if table.labels is None and options.header is None and len(table.columns) >= 3:
        ends = _chosen(table, options)[:3] if options.columns else range(3)
        _refuse_header(table, ends, options, training, is_typed)
    if options.columns:
        columns = _chosen(table, options)
    else:
        columns = _by_position(table, options) if table.labels is None else _by_name(table)
    named = {end: name_column(table.labels, columns[end]) for end in range(3)} if table.labels else {}
    names = [
        (end, table.select([columns[end], column])) for end, column in named.items() if column is not None
    ]
    if not options.columns:
        tell_of_extra_columns(table, [*columns, *named.values()])
    _refuse_short_rows(table, columns)
    facts = table.select(columns)
    facts = replace(facts, columns=[column.fill_null("") for column in facts.columns], names=names)
    for index in range(len(columns)):
        _require_values(facts, index)
    return facts


def _require_values(facts: Table, index: int) -> None:
    name, column = _ROLES[index], facts.columns[index]
    facts.refuse(column == NESTED, lambda _: f"the {name} is a list or an object, not one value")
    facts.require_short(index, "characters in an id or a name")
    if name != "time":
        facts.refuse(column == "", lambda _: f"the {name} is missing")


def _trimmed(table: Table) -> Table:
    """Without the empty columns at the right. Refuses a row that is longer than the header, or than most."""
    if table.labels is None:
        width = sum(2 * column.count() >= len(table) for column in table.columns)
        width = max(width, sum(column.count() > 0 for column in table.columns[:3]))
    else:
        width = max((index + 1 for index, label in enumerate(table.labels) if label), default=0)
    if table.labels is None and width == 3 < len(table.columns) and _holds_dates(table.columns[3]):
        width = 4  # most facts lack a date
    for column in table.columns[width:]:
        if is_filled(column).any():
            row = is_filled(column).arg_true()[0]
            problem = f"expected {width} columns, but found more in {_shown(table, row)}"
            raise table.error(row, f"{problem}; quote text that holds the separator")
    while table.labels is None and width > 3 and not is_filled(table.columns[width - 1]).any():
        width -= 1
    return table.select(range(width))


def _shown(table: Table, row: int) -> str:
    return excerpt(" | ".join(filter(None, table.row(row))))


def _holds_dates(column: pl.Series) -> bool:
    values = column.filter(is_filled(column))
    return len(values) > 0 and values.head(_SAMPLE_ROWS).str.contains(DATE_LIKE).all()


def _holds_years(column: pl.Series) -> bool:
    """Whether every number is plainly a year, or a day such as 20140513."""
    numbers = column.cast(pl.Float64, strict=False)
    years = (numbers // 10_000).zip_with(column.str.contains(_COMPACT_DATE), numbers).drop_nans().drop_nulls()
    return len(years) > 0 and (years.is_between(*_YEARS) & (years == years.round())).all()


def _refuse_header(
    table: Table, ends: Sequence[int], options: ReadOptions, training: Table | None, is_typed: bool
) -> None:
    is_part = isinstance(options, PartOptions) or (is_typed and len(table) < FEW_ROWS)
    if doubt := doubt_first_row(table, ends, training, is_part):
        advice = f"{set_option('header', str(table.numbers[0] + is_typed))} if so, or to 0 if they are a fact"
        if training is not None:  # the option would hold for the other files too
            advice = "remove this line if so, or move it further down if they are a fact"
        raise table.error(0, f"{doubt}; {advice}")


def _chosen(table: Table, options: ReadOptions) -> list[int]:
    labels = list(table.labels or [])

    def find(name: str) -> int:
        if name.isdecimal():
            found = [int(name) - 1] if 1 <= int(name) <= len(table.columns) else []
        else:
            found = [index for index, label in enumerate(labels) if label == name]
            found = found or [index for index, label in enumerate(labels) if plain(label) == plain(name)]
        if len(found) != 1:
            has = excerpt(", ".join(labels)) if labels else f"{len(table.columns)}, and no header with it"
            raise table.error(
                0, f"the reading option `columns` needs one column {name!r}, but the columns are {has}"
            )
        return found[0]

    return [find(name) for name in options.wanted_columns]


def named_columns(table: Table, advice: str, roles: int = 4) -> list[int | None]:
    """The columns of head, relation, tail and time by the header. Refuses to choose between two.

    With `roles` 3, no time is looked for.
    """
    labels = list(table.labels or [])
    found = candidates(labels)[:roles]
    chosen = [columns[0] for columns in found[:3] if columns]
    # Unknown names stand in the usual order, unless a known one says otherwise.
    is_usual = all(label and role(label) in (None, index) for index, label in enumerate(labels))
    doubts = [] if is_usual and len(labels) == 3 else rivals(labels, chosen)
    for first, second, *_ in [*(columns for columns in found if len(columns) > 1), *doubts]:
        raise KGFlatError(
            f"{table.source}: in the header, both {excerpt(labels[first])} and {excerpt(labels[second])}"
            f" could be the {_ROLES[role(labels[first]) or 0]} column; {advice}"
        )
    fits = len(labels) == 3 or (len(labels) == 4 and _is_time_column(labels[3], table.columns[3]))
    if is_usual and fits and not all(found[:3]):
        found = [[index] for index in range(len(labels))][:roles]
    return [columns[0] if columns else None for columns in [*found, [], []][:4]]


def _is_time_column(label: str, column: pl.Series) -> bool:
    return role(label) == 3 or _holds_dates(column) or (not is_remark(label) and _holds_years(column))


def _by_name(table: Table) -> list[int]:
    labels, found = list(table.labels or []), named_columns(table, _CHOOSE)
    if None in found[:3]:
        missing = _ROLES[found.index(None)]
        raise KGFlatError(
            f"{table.source}: no column of {excerpt(', '.join(labels))} is named {missing}; {_CHOOSE}"
        )
    if not all(candidates(labels)[:3]):
        _refuse_other_order(table)
    return [column for column in found if column is not None]


def _by_position(table: Table, options: ReadOptions) -> list[int]:
    if len(table.columns) < 3:
        raise table.error(0, f"expected 3 columns, but found {len(table.columns)} in {_shown(table, 0)}")
    _refuse_other_order(table)
    is_expected = isinstance(options, PartOptions) and options.has_times
    times = [index for index in range(3, len(table.columns)) if _holds_times(table, index, is_expected)]
    if len(times) > 1:
        raise table.error(0, f"columns {times[0] + 1} and {times[1] + 1} could both be the time; {_CHOOSE}")
    return [0, 1, 2, *times]


def _refuse_other_order(table: Table) -> None:
    heads, middles, lasts = (column.head(_SAMPLE_ROWS).drop_nulls().unique() for column in table.columns[:3])
    known = heads.implode()
    if len(middles) > max(len(lasts), FEW_ROWS) and not lasts.is_in(known).any():
        are_numbers = middles.str.contains(r"^\d+$").all()
        if not are_numbers and 2 * middles.is_in(known).sum() > min(len(middles), len(heads)):
            raise table.error(
                0,
                "the second column looks like entities and the third like relations;"
                f" {set_option('columns', '1,3,2')} if so, or else to 1,2,3",
            )


def _holds_times(table: Table, index: int, is_expected: bool) -> bool:
    """Whether an unnamed column holds times rather than scores. Refuses one that could be anything."""
    column = table.columns[index]
    is_given = ~column.str.to_lowercase().is_in(NO_TIME) & column.is_not_null()
    values = column.filter(is_given)
    if not len(values):
        return False
    row, numbers = is_given.arg_true()[0], values.str.replace(",", ".").cast(pl.Float64, strict=False)
    if numbers[0] is None:
        if _holds_dates(values.head(1)):
            return True
        raise table.error(
            row, f"{excerpt(values[0])} in column {index + 1} is neither a time nor a score; {_CHOOSE}"
        )
    if (numbers != numbers.round()).any():
        return False
    if is_expected or _holds_years(values):
        return True
    raise table.error(
        row,
        f"column {index + 1} holds whole numbers that are not all years, so they could be times or scores;"
        f" {set_option('columns', f'1,2,3,{index + 1}')} for times, or to 1,2,3 to ignore them",
    )


def tell_of_extra_columns(table: Table, used: Sequence[int | None]) -> None:
    extra = [
        excerpt(table.labels[index]) if table.labels and table.labels[index] else f"number {index + 1}"
        for index, column in enumerate(table.columns)
        if index not in used and is_filled(column).any()
    ]
    if extra:
        shown = ", ".join(extra[:10]) + ", ..." * (len(extra) > 10)
        logger.warning("%s and below: ignored the extra columns %s", table.where(0), shown)


def _refuse_short_rows(table: Table, used: list[int]) -> None:
    """A row that lacks a cell may have the others in the wrong columns. Only a last date may be left off."""
    *_, before, last = table.columns
    is_short = last.is_null()
    if used[3:] == [len(table.columns) - 1] and is_short.any():
        is_short &= before.is_null() | before.is_in(last.drop_nulls().implode())
    table.refuse(
        is_short,
        lambda row: f"expected {len(table.columns)} columns, but found fewer in {_shown(table, row)}",
    )
