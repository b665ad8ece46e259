"""What a sweep stores: versioned JSON records, each with the key of the step that it describes."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from kgflat.errors import KGFlatError
from kgflat.files import replace_file

FORMAT_VERSION = 1
Record = dict[str, Any]


def read_record(path: Path, key: str) -> Record | None:
    """None if the work is yet to do: the record is missing, damaged, or of other settings."""
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None
    if version != FORMAT_VERSION:
        raise KGFlatError(f"{path} has format version {version}, and this kgflat reads {FORMAT_VERSION}")
    return record if record.get("key") == key else None


def write_record(path: Path, key: str, record: Record) -> None:
    """The caller holds a lock that covers the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, json.dumps({"format_version": FORMAT_VERSION, "key": key} | record, indent=1).encode())


def lock(path: Path) -> FileLock:
    """Beside the path, since a new run's folder must be empty. A killed process holds no lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))
