"""Opens a user's file, and reads its text within the limits."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from kgflat.errors import KGFlatError
from kgflat.graph.limits import LIMITS, require_within

_BLOCK_CHARACTERS = 1 << 20


@contextmanager
def opened(path: Path, mode: str, **settings: Any) -> Iterator[IO[Any]]:
    """A file that may be compressed. Failures to read it become one line."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **settings) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise KGFlatError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _blocks(path: Path) -> Iterator[str]:
    """A file's text, in pieces that end where a line does."""
    lines = characters = 0
    with opened(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        require_within("characters in a file", path.stat().st_size // 4, path)
        while block := file.read(min(_BLOCK_CHARACTERS, LIMITS["characters in a line"])):
            block += file.readline(LIMITS["characters in a line"] + 1)
            try:
                block.encode()
            except UnicodeEncodeError as error:
                line = lines + block.count("\n", 0, error.start) + 1
                raise KGFlatError(
                    f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8"
                ) from None
            if "\0" in block:
                line = lines + block.count("\n", 0, block.index("\0")) + 1
                raise KGFlatError(f"{path}, line {line}: a NUL byte is not text; save the file as UTF-8")
            # Only a block's last line can be longer than the block was.
            end = len(block) - block.endswith("\n")
            lines, characters = lines + block.count("\n", 0, end) + 1, characters + len(block)
            require_within(
                "characters in a line", end - block.rfind("\n", 0, end) - 1, f"{path}, line {lines}"
            )
            require_within("rows", lines, path)
            require_within("characters in a file", characters, path)
            yield block


def checked_blocks(path: Path) -> Iterator[str]:
    """Goes through a file that may be huge once before keeping any of it, to refuse it in little memory."""
    if path.is_file() and (path.suffix.lower() == ".gz" or path.stat().st_size > 10 * LIMITS["rows"]):
        for _ in _blocks(path):
            pass
    return _blocks(path)
