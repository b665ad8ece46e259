"""Writing a file whole."""

import os
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Write a file so that a kill or a full disk leaves the old content or the new."""
    staged = path.with_name(f".{path.name}.next")
    with staged.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    staged.replace(path)
