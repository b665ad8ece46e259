"""Keeps arrays that took long to prepare in the user's cache folder, under a hash of what they came from."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy
from safetensors import SafetensorError

type Arrays = dict[str, np.ndarray]

MOST_BYTES = 4 * 10**9
_CHECKSUM = "checksum"
_ENTRIES = "[0-9a-f]" * 64 + ".*safetensors"  # the folder may hold files of the user's own too


def cached(sources: Iterable[bytes | memoryview], prepare: Callable[[], Arrays]) -> Arrays:
    """`prepare()`, which must depend on `sources` alone. A damaged or unwritable cache only costs time."""
    digests = b"".join(hashlib.sha256(source).digest() for source in sources)
    # Another release may prepare other arrays from the same sources.
    key = hashlib.sha256(digests + version("kgflat").encode()).hexdigest()
    root = os.environ.get("KGFLAT_CACHE") or platformdirs.user_cache_dir("kgflat")
    path = Path(root).expanduser() / "prepared" / f"{key}.safetensors"
    with suppress(OSError, SafetensorError, KeyError):
        arrays = safetensors.numpy.load_file(path)
        if np.array_equal(arrays.pop(_CHECKSUM), _checksum(arrays)):
            with suppress(OSError):
                path.touch()
            return arrays
    arrays = {name: np.ascontiguousarray(array) for name, array in prepare().items()}
    with suppress(OSError, SafetensorError):
        _store(path, arrays)
    return arrays


def _store(path: Path, arrays: Arrays) -> None:
    """Write the entry, and drop those used longest ago until the rest fit. The newest always stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_suffix(f".{os.getpid()}.safetensors")
    try:
        safetensors.numpy.save_file(arrays | {_CHECKSUM: _checksum(arrays)}, staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
    others, total = set(path.parent.glob(_ENTRIES)) - {path}, path.stat().st_size
    for entry in sorted(others, key=lambda entry: -entry.stat().st_mtime):
        total += entry.stat().st_size
        if total > MOST_BYTES:
            entry.unlink()


def _checksum(arrays: Arrays) -> np.ndarray:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(
            array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        )
    return np.array([checksum])
