"""CSV and JSONL files of edits."""

import csv
import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kgeditor.log import Edit, as_edit
from kgflat.edit_log import log_lines
from kgflat.errors import KGFlatError
from kgflat.files import replace_file
from kgflat.graph.readers.table import excerpt, read_lines, read_text

_SEPARATORS = ",;\t"


def read_edits(path: str | os.PathLike[str]) -> list[Edit]:
    """The edits of a `.csv` or `.tsv` file with a header, or of a `.jsonl` file such as an exported log."""
    path = Path(path).expanduser()
    readers = {".csv": _from_table, ".tsv": _from_table, ".jsonl": _from_json_lines}
    if path.suffix.casefold() not in readers:
        raise KGFlatError(f"{path}: the name of a file of edits ends in {', '.join(readers)}")
    if not (edits := list(readers[path.suffix.casefold()](path))):
        raise KGFlatError(f"{path} holds no edits")
    return edits


def write_edits(edits: Sequence[Edit], path: str | os.PathLike[str]) -> None:
    """As JSON lines, which `read_edits` reads."""
    path = Path(path).expanduser()
    if path.suffix.casefold() != ".jsonl":
        raise KGFlatError(f"{path}: a log is exported as JSON lines, so end the name in .jsonl")
    try:
        replace_file(path, log_lines([edit.record() for edit in edits]).encode())
    except OSError as error:
        raise KGFlatError(f"cannot write {path}: {error.strerror}") from error


def _from_json_lines(path: Path) -> Iterator[Edit]:
    lines = read_lines(path)
    for row, line in enumerate(lines.columns[0]):
        try:
            # An id such as 1.10 must stay as it was written.
            record = json.loads(line, parse_float=str)
        except json.JSONDecodeError as error:
            raise lines.error(row, f"{excerpt(line)} is not JSON: {error.msg}") from None
        yield as_edit(record, lines.where(row))


def _from_table(path: Path) -> Iterator[Edit]:
    text = read_text(path)
    # No column's name holds a separator, so the header shows which one the file uses.
    first_line = next((line for line in text.split("\n") if line.strip(_SEPARATORS + ' "')), "")
    reader = csv.reader(
        io.StringIO(text),
        delimiter=max(_SEPARATORS, key=first_line.count),
        strict=True,
        skipinitialspace=True,
    )
    header: list[str] | None = None
    try:
        for cells in reader:
            where = f"{path}, line {reader.line_num}"
            if not "".join(cells).strip():
                continue
            if header is None:
                header = _checked_header([cell.strip().casefold() for cell in cells], where)
                continue
            names = header + [""] * (len(cells) - len(header))
            if stray := [cell for name, cell in zip(names, cells, strict=False) if cell.strip() and not name]:
                raise KGFlatError(
                    f"{where}: {excerpt(stray[0])} is in no named column; quote text that holds the separator"
                )
            yield as_edit(
                {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name}, where
            )
    except csv.Error as error:
        raise KGFlatError(f"{path}, line {reader.line_num}: {error}") from None


def _checked_header(names: list[str], where: str) -> list[str]:
    if "op" not in names:
        raise KGFlatError(
            f"{where}: the first row must name the columns, one of them op, as in op,head,relation,tail"
        )
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise KGFlatError(f"{where}: the column {repeated[0]!r} appears twice")
    return names
