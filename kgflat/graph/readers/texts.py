"""Names and descriptions, from tables of ids and texts."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kgflat.graph.graph import Graph, TextField
from kgflat.graph.readers.column_names import plain
from kgflat.graph.readers.headers import cut_header, find_row
from kgflat.graph.readers.records import NESTED, text_column
from kgflat.graph.readers.table import Table, excerpt, is_filled, positions

logger = logging.getLogger(__name__)

_ID_WORDS = ("id", "entityid", "relationid", "nodeid", "identifier", "uri", "iri", "qid", "key", "code")
_ID_WORDS_OTHERWISE = ("entity", "relation", "node", "item", "property")
_NAME_WORDS = ("name", "entityname", "relationname", "label", "title")
_DESCRIPTION_WORDS = ("description", "desc", "definition", "comment", "abstract", "summary")


def with_texts(graph: Graph, field: TextField, texts: Table, keys: pl.Series | None = None) -> Graph:
    """Puts in the texts that are not empty. Their first column holds ids, or else `keys`."""
    is_description = field == "entity_descriptions"
    texts.require_short(
        1, "characters in a description" if is_description else "characters in an id or a name"
    )
    texts = texts.filter(is_filled(texts.columns[1]))
    rows = positions(_keys(graph, field) if keys is None else keys, texts.columns[0])
    if rows.null_count() == len(rows):
        return graph
    merged = texts.columns[1].gather(rows).fill_null(pl.Series(getattr(graph, field), dtype=pl.String))
    return replace(graph, **{field: tuple(merged.to_list())})  # type: ignore[arg-type]


def with_names_beside(graph: Graph, names: Sequence[tuple[int, Table]]) -> Graph:
    """From columns such as `head_name`. An id's first name wins."""
    for end, pairs in reversed(names):
        table = pairs.filter(is_filled(pairs.columns[1]) & (pairs.columns[1] != NESTED))
        table = replace(table, columns=[column.str.normalize("NFC") for column in table.columns])
        table = table.filter(table.columns[0].is_first_distinct())
        graph = with_texts(graph, "relation_names" if end == 1 else "entity_names", table)
    return graph


def mapping_table(text: str, place: str, known: Sequence[str]) -> Table | None:
    """The rows of a JSON object from ids to texts. None for any other text."""
    try:
        pairs = json.loads(text, object_pairs_hook=tuple, parse_float=str, parse_int=str)
    except json.JSONDecodeError, RecursionError:
        return None
    if not isinstance(pairs, tuple) or _is_header([key for key, _ in pairs]):
        return None
    ids, texts = (text_column(pair[side] for pair in pairs) for side in (0, 1))
    is_of_ids = ids.str.normalize("NFC").is_in(pl.Series(known).str.normalize("NFC").implode()).any()
    return Table.of(place, [ids, texts], ["id", "text"]) if is_of_ids else None


def _keys(graph: Graph, field: TextField) -> pl.Series:
    return pl.Series(graph.relations if field == "relation_names" else graph.entities).str.normalize("NFC")


def with_side_table(graph: Graph, field: TextField, table: Table) -> Graph:
    """Takes a table that may have a header. One of names may have a column of descriptions too."""
    if table.labels is None and (row := find_row(table, _is_header)) is not None and row < 3:
        table = cut_header(table, row)
    if not len(table):
        logger.warning("%s holds no texts", table.source)
        return graph
    for each, columns in _text_columns(table, field).items():
        texts = _checked(table, columns)
        if each == field:
            _tell_of_unused(texts, _keys(graph, field))
        graph = with_texts(graph, each, texts)
    return graph


def _find(labels: Sequence[str], words: Sequence[str]) -> int | None:
    names = list(map(plain, labels))
    return next((names.index(word) for word in words if word in names), None)


def _is_header(cells: Sequence[str]) -> bool:
    found = (
        _find(cells, _ID_WORDS + _ID_WORDS_OTHERWISE),
        _find(cells, (*_NAME_WORDS, *_DESCRIPTION_WORDS, "text")),
    )
    return None not in found


def _text_columns(table: Table, field: TextField) -> dict[TextField, tuple[int, int]]:
    labels = table.labels or []
    if not _is_header(labels):
        _refuse_cells_past(
            table, 2, "2 columns (id, text), or a header that names id and name or description"
        )
        if len(table.columns) < 2:
            raise table.error(0, "expected 2 columns (id, text), but found 1")
        return {field: (0, 1)}
    width = max(index + 1 for index, label in enumerate(labels) if label)
    _refuse_cells_past(table, width, f"{width} columns")
    id_ = _find(labels, _ID_WORDS + _ID_WORDS_OTHERWISE) or 0
    words = _DESCRIPTION_WORDS if field == "entity_descriptions" else _NAME_WORDS
    text, description = _find(labels, (*words, "text")), _find(labels, _DESCRIPTION_WORDS)
    if text is None:
        raise table.error(0, f"no column of {excerpt(', '.join(labels[:width]))} is named {words[0]}")
    if field == "entity_names" and description is not None:
        return {field: (id_, text), "entity_descriptions": (id_, description)}
    return {field: (id_, text)}


def _refuse_cells_past(table: Table, width: int, expected: str) -> None:
    for column in table.columns[width:]:
        table.refuse(is_filled(column), lambda _: f"expected {expected}; quote text that holds the separator")


def _checked(table: Table, columns: tuple[int, int]) -> Table:
    """One row for each id."""
    ids, texts = table.select(columns).columns
    if table.labels is None:
        table.refuse(texts.is_null(), lambda row: f"expected 2 columns (id, text) in {excerpt(ids[row])}")
    table.refuse(~is_filled(ids), lambda _: "the id is missing")
    table.refuse(texts == NESTED, lambda _: "the text is a list or an object, not one value")
    pairs = pl.DataFrame({"id": ids, "text": texts.fill_null("")}).select(pl.all().str.normalize("NFC"))
    table = replace(table, columns=pairs.get_columns(), labels=None)
    table = table.filter(pairs.to_struct().is_first_distinct())
    table.require_unique(0)
    return table


def _tell_of_unused(texts: Table, ids: pl.Series) -> None:
    """Only a warning, because one file of texts often serves several subsets of a graph."""
    unused = positions(texts.columns[0], ids.unique()).is_null().arg_true()
    if len(unused):
        logger.warning(
            "%s: %s is not in any fact, so its text is unused (%d of %d rows are like this)",
            texts.where(unused[0]),
            excerpt(texts.columns[0][unused[0]]),
            len(unused),
            len(texts),
        )
