"""Finds a benchmark's files on disk, and downloads those that are missing."""

import hashlib
import os
import uuid
from pathlib import Path

import platformdirs
lazy import pooch
lazy from tqdm import tqdm

from kgflat.errors import KGFlatError
from kgflat.graph.benchmarks import BENCHMARKS, Benchmark, find_benchmark

_TIMEOUT_SECONDS = 30


def download(name: str) -> Path:
    """The folder `$KGFLAT_DATA/<name>`, after fetching any of the benchmark's files that it lacks.

    A complete folder is used as it is, so it may be read-only and hold the user's own version.
    """
    benchmark = find_benchmark(name)
    if benchmark is None:
        raise KGFlatError(f"unknown benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    root = os.environ.get("KGFLAT_DATA") or platformdirs.user_cache_dir("kgflat")
    folder = Path(root).expanduser() / benchmark.name
    try:
        if missing := [file for file in benchmark.checksums if not (folder / file).is_file()]:
            _complete(folder, benchmark, missing)
    except OSError as error:
        raise KGFlatError(
            f"cannot download {benchmark.name} into {folder} ({error.strerror});"
            " set KGFLAT_DATA to a writable folder"
        ) from error
    return folder


def _complete(folder: Path, benchmark: Benchmark, missing: list[str]) -> None:
    for file, checksum in benchmark.checksums.items():
        # Another version may number its entities differently, and ours would then mislabel them.
        if file not in missing and not _matches(folder / file, checksum):
            raise KGFlatError(
                f"{folder} lacks {missing[0]}, and its {file} is not the published one;"
                " move the folder away to download it afresh, or give its path to load it as it is"
            )
    folder.mkdir(parents=True, exist_ok=True)
    # No reader accepts a folder without training facts. Fetching them last therefore means that
    # an interrupted download cannot pass for a graph without texts or test facts.
    for file in sorted(missing, key=lambda file: file.startswith("train")):
        _fetch(f"{benchmark.url}/{file}", folder / file, benchmark.checksums[file])


def _fetch(url: str, path: Path, checksum: str) -> None:
    """`path` appears only once it is whole and verified, even if several processes fetch it."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    partial.touch()
    try:
        with tqdm(total=1, desc=f"{path.parent.name}/{path.name}", unit="B", unit_scale=True) as progress:
            try:
                pooch.HTTPDownloader(progressbar=progress, timeout=_TIMEOUT_SECONDS)(url, str(partial), None)
            except OSError as error:  # includes every error of the HTTP client
                progress.leave = False
                raise KGFlatError(
                    f"cannot download {url} ({_reason(error)}); without a network, run"
                    f" `kgflat download {path.parent.name}` elsewhere and copy its folder to {path.parent}"
                ) from error
        if not _matches(partial, checksum):
            raise KGFlatError(f"the download of {url} does not match its checksum, and was discarded")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _reason(error: OSError) -> str:
    response = getattr(error, "response", None)
    return f"HTTP {response.status_code}" if response is not None else error.strerror or type(error).__name__


def _matches(path: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.partition(":")
    content = path.read_bytes()
    if algorithm == "git-blob":
        algorithm, content = "sha1", b"blob %d\0" % len(content) + content
    return hashlib.new(algorithm, content).hexdigest() == expected
