"""Tables whose cells have types: JSON lines, Parquet, DataFrames and Python's own values."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from kgflat.errors import KGFlatError, first_line
from kgflat.graph.limits import LIMITS, require_within
from kgflat.graph.readers.json_lines import json_records
from kgflat.graph.readers.opening import opened
from kgflat.graph.readers.table import Table, excerpt, read_lines

# Stands for a list or an object. That is a mistake only in a column that is used.
NESTED = "\0nested"
_BATCH_ROWS = 100_000


def cell_text(value: object) -> str:
    """None, NaN, and pandas' NA and NaT are empty, but never a string that spells one of them."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple | dict | set):
        return NESTED
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of integers with gaps
        return str(int(value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.strip()


def text_column(values: Iterable[object]) -> pl.Series:
    if isinstance(values, pl.Series) and (
        values.dtype.is_integer() or values.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date)
    ):
        return values.cast(pl.String).str.strip_chars().fill_null("")
    return _series(map(cell_text, values.to_list() if isinstance(values, pl.Series) else values))


def _series(texts: Iterable[str | None]) -> pl.Series:
    try:
        return pl.Series(list(texts), dtype=pl.String)
    except UnicodeEncodeError as error:
        raise KGFlatError(f"{excerpt(error.object)} is not valid Unicode text") from None


def columns_of(rows: Sequence[Any], where: object) -> tuple[list[pl.Series], list[str] | None]:
    """The columns and labels of rows that are all dicts, or all sequences."""
    if rows and isinstance(rows[0], dict):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        require_within("columns", len(keys), where)
        return [text_column(row.get(key) for row in rows) for key in keys], list(map(str, keys))
    require_within("columns", max(map(len, rows), default=0), where)
    return [_series(column) for column in zip_longest(*(map(cell_text, row) for row in rows))], None


def read_json_lines(path: Path) -> Table:
    lines = read_lines(path)
    records, frames, keys = json_records(lines, (dict, list)), [], None
    while batch := list(islice(records, _BATCH_ROWS)):
        columns, keys = columns_of(batch, path)
        frames.append(pl.DataFrame(dict(zip(keys or map(str, range(len(columns))), columns, strict=True))))
    frame = pl.concat(frames or [pl.DataFrame()], how="diagonal")
    if len(frame) != len(lines):
        raise lines.error(0, "the records are empty")
    if keys is not None:
        return replace(lines, columns=frame.fill_null("").get_columns(), labels=frame.columns)
    return replace(lines, columns=frame.get_columns())


def read_parquet(path: Path) -> Table:
    with opened(path, "rb") as file:
        content = file.read(LIMITS["characters in a file"] + 1) if path.suffix.lower() == ".gz" else None
        require_within("characters in a file", path.stat().st_size if content is None else len(content), path)
        try:
            scan = pl.scan_parquet(file if content is None else io.BytesIO(content))
            require_within("columns", len(scan.collect_schema()), path)
            require_within("rows", scan.select(pl.len()).collect().item(), path)
            frame = scan.collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise KGFlatError(f"cannot read {path} as Parquet: {first_line(error)}") from None
    return Table.of(f"{path}, row", [text_column(column) for column in frame], frame.columns)
