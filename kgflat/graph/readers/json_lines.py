"""Decodes a file of one JSON value a line."""

import json
from collections.abc import Iterator
from typing import Any

from kgflat.graph.readers.table import Table, excerpt

# Ids such as 1.10 and 1e5 stay as they were written.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)


def json_records(lines: Table, kinds: tuple[type, ...] = (dict,)) -> Iterator[Any]:
    """Each line's value, with numbers as text. All must be of the same one of these kinds."""
    for row, line in enumerate(lines.columns[0]):
        try:
            record = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            cause = f"{error.msg}, column {error.colno}"
            raise lines.error(row, f"expected one JSON object a line ({cause}): {excerpt(line)}") from None
        except RecursionError:
            record = None
        if not isinstance(record, kinds):
            raise lines.error(row, f"expected one JSON object a line, but found {excerpt(line)}")
        if isinstance(record, list) and record and isinstance(record[0], list | dict):
            raise lines.error(row, "expected one JSON object a line, but found an array of records")
        kinds = (type(record),)
        yield record
