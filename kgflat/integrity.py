"""Whether a run's files are its own, and as they were written."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from kgflat.errors import KGFlatError

MANIFEST = "kgflat.json"


def plain_files(path: Path, skipped: Collection[str] = ()) -> Iterator[Path]:
    """The files at or below a path. A link could lead anywhere and a pipe never end, so both are refused."""
    if path.is_symlink():
        raise KGFlatError(f"{path} is a link, and a run must hold its own files; put a copy in its place")
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name not in skipped:
                yield from plain_files(child, skipped)
    elif path.is_file():
        yield path
    elif os.path.lexists(path):
        raise KGFlatError(f"{path} is neither a file nor a folder, so it cannot be part of a run")


def checksums(folder: Path, changing: Collection[str]) -> dict[str, str | None]:
    """By path within the folder. Files with a name in `changing` are listed without one."""
    return {name: None if path.name in changing else _checksum(path) for name, path in _named(folder).items()}


def verify(folder: Path, expected: Mapping[str, str | None]) -> None:
    """Raise `ValueError` for a file that is missing or altered."""
    found = _named(folder)  # so that no name in `expected` is ever used as a path
    for name, checksum in expected.items():
        if name not in found:
            raise ValueError(f"{name} is missing")
        if checksum is not None and _checksum(found[name]) != checksum:
            raise ValueError(f"{name} was cut short or altered after it was saved")


def require_whole_part(model: Path, part: str) -> None:
    """For one subfolder of a saved model, which is read without the rest."""
    list(plain_files(model))
    try:
        listed = json.loads((model / MANIFEST).read_bytes()).get("files", {})
        verify(model, {name: own for name, own in listed.items() if name.startswith(f"{part}/")})
    except (ValueError, AttributeError) as error:
        raise KGFlatError(f"the run {model.parent} is damaged: {error}") from error


def _named(folder: Path) -> dict[str, Path]:
    """Hidden files are locks and the like, which a copy may well lack."""
    files = (path for path in plain_files(folder) if not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path for path in files}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
