"""Writing a file whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Write a file so that a kill or a full disk leaves the old content or the new."""
    with replacing(path) as staged:
        staged.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields where to write the file that takes the place of `path`, if the context ends without an error."""
    staged = path.with_name(f".{path.name}.next")
    staged.unlink(missing_ok=True)  # if it were a link, its target would be written to
    try:
        yield staged
        flush_to_disk(staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Some file systems say only now that they are full."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
