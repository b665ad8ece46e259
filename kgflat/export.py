"""Writes results as CSV, JSON lines or Parquet."""

import io
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

lazy import polars as pl

from kgflat.errors import KGFlatError
from kgflat.files import replace_file
from kgflat.tables import no_formula

SUFFIXES = (".csv", ".jsonl", ".parquet")


def require_writable(path: Path, suffixes: Collection[str] = SUFFIXES) -> None:
    """Refuse a path before the work whose result it is to hold."""
    if path.suffix.lower() not in suffixes:
        raise KGFlatError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if path.is_dir():
        raise KGFlatError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise KGFlatError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise KGFlatError(f"cannot write {path}: its folder is read-only; choose another with --out")


def write_table(path: Path, columns: Mapping[str, type], rows: Iterable[Sequence[object]]) -> None:
    """In the format that the suffix names. The file is replaced whole or not at all."""
    suffix, content = path.suffix.lower(), io.BytesIO()
    cells = [[no_formula(cell) if suffix == ".csv" else cell for cell in row] for row in rows]
    frame = pl.DataFrame(cells, schema=dict(columns), orient="row")
    if suffix == ".csv":
        frame.write_csv(content, include_bom=True)  # without which Excel misreads all but ASCII
    elif suffix == ".jsonl":
        frame.write_ndjson(content)
    else:
        frame.write_parquet(content)
    replace_file(path, content.getvalue())
