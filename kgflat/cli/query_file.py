"""Reads a table of queries, in each of which the head, the relation or the tail may be left open."""

import logging
from dataclasses import replace
from pathlib import Path

import polars as pl

from kgflat.cli.completing import Query
from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.graph.options import ReadOptions
from kgflat.graph.readers.column_names import candidates
from kgflat.graph.readers.files import read_table
from kgflat.graph.readers.headers import cut_header, find_row
from kgflat.graph.readers.records import NESTED
from kgflat.graph.readers.table import Table, excerpt, is_filled
from kgflat.graph.readers.times import read_times

logger = logging.getLogger(__name__)

_NAME_THE_COLUMNS = "name the columns head, relation, tail and time"


def read_queries(path: Path, graph: Graph, options: ReadOptions, time: str | None = None) -> list[Query]:
    """In the graph's ids. The first bad row is refused. `time` is for the rows that have none."""
    if time is not None:
        graph.tick(time)  # a mistake in it is no row's
    elif graph.timeline and graph.timeline.undated is not None:
        time = ""
    blanks = {""} if "?" in graph.entities or "?" in graph.relations else {"", "?"}
    table = _below_header(read_table(path, options, 2), graph, blanks)
    if not len(table):
        raise KGFlatError(f"{path} holds no queries")
    table, has_header = _query_columns(table, graph), table.labels is not None
    queries = []
    for row, (*cells, when) in enumerate(zip(*table.columns[:3], _times(table, options), strict=True)):
        try:
            if NESTED in cells:
                raise KGFlatError("a list or an object stands where one value should")
            queries.append(_query(cells, blanks, when or time).in_ids(graph))
        except KGFlatError as error:
            hint = "" if row or has_header else f" (if this is a header, {_NAME_THE_COLUMNS})"
            raise table.error(row, f"{error}{hint}") from None
    return queries


def _query(cells: list[str], blanks: set[str], time: str | None) -> Query:
    head, relation, tail = (None if cell in blanks else cell for cell in [*cells, "", ""][:3])
    return Query(head, relation, tail, time)


def _below_header(table: Table, graph: Graph, blanks: set[str]) -> Table:
    """Whatever makes sense as a query is no header, and no title above one."""
    any_time = graph.timeline.format(int(graph.train[0, 3])) if graph.timeline else None

    def is_query(cells: list[str]) -> bool:
        try:
            _query(cells, blanks, any_time).in_ids(graph)
        except KGFlatError:
            return False
        return True

    if table.labels is not None:
        return table
    row = find_row(table, lambda cells: sum(map(bool, candidates(cells)[:3])) > 1 or is_query(cells))
    return table if row is None or is_query(table.row(row)) else cut_header(table, row)


def _query_columns(table: Table, graph: Graph) -> Table:
    """Head, relation, tail and time. One that the file lacks is blank."""
    labels = table.labels or []
    found = candidates(labels) if labels else [[index] for index in range(4)]
    if labels and (sum(map(bool, found[:3])) < 2 or any(len(columns) > 1 for columns in found[:3])):
        shown = excerpt(", ".join(filter(None, labels)))
        raise KGFlatError(f"{table.source} has the columns {shown}; {_NAME_THE_COLUMNS}, each at most once")
    if graph.timeline is None:
        found[3] = []
    elif len(found[3]) > 1:
        raise KGFlatError(f"{table.source} has several columns that could be the time; keep one")
    used = [next((index for index in columns if index < len(table.columns)), None) for columns in found]
    last_named = max((index for index, label in enumerate(labels) if label), default=len(table.columns))
    for index, column in enumerate(table.columns):
        if index > last_named:
            table.refuse(
                is_filled(column), lambda _: "more cells than the header; quote text that holds the separator"
            )
        elif index not in used and is_filled(column).any():
            name = excerpt(labels[index]) if labels and labels[index] else f"number {index + 1}"
            logger.warning("%s: ignored the extra column %s", table.source, name)
    blank = pl.repeat("", len(table), eager=True)
    columns = [blank if index is None else table.columns[index].fill_null("") for index in used]
    return replace(table, columns=columns, labels=None)


def _times(table: Table, options: ReadOptions) -> list[str]:
    """In a spelling that the graph reads, or else blank."""
    dated = table.filter(is_filled(table.columns[3]))
    timeline, (ticks,) = read_times([dated], options.day_first)
    spelled = (
        dict(zip(dated.columns[3], map(timeline.format, ticks.tolist()), strict=True)) if timeline else {}
    )
    return [spelled.get(text, "") for text in table.columns[3]]
