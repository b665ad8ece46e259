"""Reads a table of queries, in each of which the head, the relation or the tail may be left open."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from kgflat.cli.completing import Query
from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.graph.options import ReadOptions, set_option
from kgflat.graph.readers.column_names import candidates, is_remark, spare_columns
from kgflat.graph.readers.columns import named_columns, tell_of_extra_columns
from kgflat.graph.readers.files import read_table
from kgflat.graph.readers.headers import cut_header, find_row
from kgflat.graph.readers.records import NESTED
from kgflat.graph.readers.table import Table, excerpt, is_filled
from kgflat.graph.readers.times import read_times

_NAME_THE_COLUMNS = "name the columns head, relation, tail and time"


def read_queries(path: Path, graph: Graph, options: ReadOptions, time: str | None = None) -> list[Query]:
    """In the graph's ids. The first bad row is refused. `time` is for the rows that have none."""
    if time is not None:
        graph.tick(time)  # a mistake in it is no row's
    elif graph.timeline and graph.timeline.undated is not None:
        time = ""
    blanks = {""} if "?" in graph.entities or "?" in graph.relations else {"", "?"}
    known = chain(graph.entities, graph.entity_names, graph.relations, graph.relation_names)
    table = _below_header(read_table(path, options, 2, known), graph, blanks)
    if not len(table):
        raise KGFlatError(f"{path} holds no queries")
    if table.labels is None and not any(is_filled(column).any() for column in table.columns[1:]):
        raise table.error(
            0,
            f"{excerpt(table.row(0)[0])} is one cell, but a query needs two; separate them by tabs or commas,"
            f" or {set_option('separator', 'the character between them, or to space')}",
        )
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
    roles = 3 if graph.timeline is None else 4
    used = [index if index < min(roles, len(table.columns)) else None for index in range(4)]
    if table.labels is not None:
        width = max((index + 1 for index, label in enumerate(table.labels) if label), default=0)
        for column in table.columns[width:]:
            table.refuse(
                is_filled(column), lambda _: "more cells than the header; quote text that holds the separator"
            )
        labels = table.labels[:width]
        table = table.select(range(width))
        used = named_columns(table, f"{_NAME_THE_COLUMNS}, each at most once", roles)
        used = [None if index is None or is_remark(labels[index]) else index for index in used]
        chosen = [index for index in used[:3] if index is not None]
        # A column of another name may be the one that seems to be left out.
        if len(chosen) < 2 or (len(chosen) < 3 and spare_columns(labels, chosen)):
            shown = excerpt(", ".join(filter(None, labels)))
            raise KGFlatError(f"{table.source} has the columns {shown}; {_NAME_THE_COLUMNS}")
    tell_of_extra_columns(table, used)
    blank = pl.repeat("", len(table), eager=True)
    columns = [blank if index is None else table.columns[index].fill_null("") for index in used]
    return replace(table, columns=columns, labels=None)


def _times(table: Table, options: ReadOptions) -> list[str]:
    """In a spelling that the graph reads, or else blank."""
    dated = table.filter(is_filled(table.columns[3]))
    timeline, (ticks,) = read_times([dated], options)
    spelled = (
        dict(zip(dated.columns[3], map(timeline.format, ticks.tolist()), strict=True)) if timeline else {}
    )
    return [spelled.get(text, "") for text in table.columns[3]]
