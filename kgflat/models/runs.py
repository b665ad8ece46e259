"""The folder that holds a saved model.

RUN/model/           kgflat.json, the graph, and the predictor's own files; replaced as a whole
RUN/config.yaml      the resolved options of `fit`, for reading and for `--config`
RUN/logs/            what the logger wrote
RUN/fit-checkpoint/  what an unfinished `fit` resumes from
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock
from safetensors import SafetensorError

from kgflat import integrity
from kgflat.errors import KGFlatError, first_line
from kgflat.files import flush_to_disk, replace_file
from kgflat.graph import Graph, read_saved_graph, save_graph
from kgflat.integrity import MANIFEST
from kgflat.models import revision

FORMAT_VERSION = 2
_WITHOUT_CHECKSUMS = 1
LOGS, CHECKPOINT = "logs", "fit-checkpoint"
_EDITING = ("edit-set", "editors")  # what kgeditor reads besides the model
_MODEL, _NEXT, _PREVIOUS = "model", ".model-next", ".model-previous"
_CONFIG, _LOCK = "config.yaml", ".lock"


class StoredRun(NamedTuple):
    folder: Path
    key: str
    graph: Graph
    provenance: dict[str, Any]


def is_run(folder: Path) -> bool:
    return model_folder(folder) is not None


def check_destination(run: Path, overwrite: bool) -> None:
    """Refuse to replace a run unless told to, and ever to write among files that are not a run's."""
    if run.exists() and not run.is_dir():
        raise KGFlatError(f"{run} is a file; a run needs a folder")
    if is_run(run):
        if not overwrite:
            raise KGFlatError(
                f"{run} already holds a run; choose another folder, or set the overwrite option"
            )
    elif run.exists() and {path.name for path in run.iterdir()} - {LOGS, CHECKPOINT, _NEXT, _LOCK}:
        raise KGFlatError(f"{run} holds files that are not a run; choose a new or empty folder")


def write_run(
    run: Path, key: str, graph: Graph, provenance: dict[str, Any], write_predictor: Callable[[Path], None]
) -> None:
    """Write the model beside the old one and then swap them, so that a failure leaves one of them whole."""
    model, staged, previous = run / _MODEL, run / _NEXT, run / _PREVIOUS
    with locked(run), _reporting_failure(run):
        try:
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir(parents=True)
            save_graph(graph, staged / "graph")
            write_predictor(staged)
            for path in integrity.plain_files(staged):
                flush_to_disk(path)
            # Each edit replaces its file in place.
            files = integrity.checksums(staged, changing=[revision.FILE])
            _write_manifest(
                staged, {"format_version": FORMAT_VERSION, "predictor": key, "files": files}, provenance
            )
            if model.exists():
                shutil.rmtree(previous, ignore_errors=True)
                model.rename(previous)
            staged.rename(model)
            shutil.rmtree(previous, ignore_errors=True)
            config = yaml.safe_dump(provenance.get("config", {}), sort_keys=False, allow_unicode=True)
            replace_file(run / _CONFIG, config.encode())
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def read_provenance(run: Path) -> dict[str, Any]:
    """Without loading the model."""
    return _read_manifest(run, require_model(run))["provenance"]


def replace_provenance(run: Path, provenance: dict[str, Any]) -> None:
    with locked(run), _reporting_failure(run):
        folder = require_model(run)
        _write_manifest(folder, _read_manifest(run, folder), provenance)


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Wait until no other process or thread writes to the run. A killed one holds no lock."""
    lock = FileLock(run / _LOCK)
    with _reporting_failure(run):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def open_run(run: Path) -> Iterator[StoredRun]:
    """Read what all runs have. Whatever fails within the context is reported as damage to the run."""
    folder = require_model(run)
    manifest = _read_manifest(run, folder)
    with reporting_damage(run):
        if manifest["format_version"] != _WITHOUT_CHECKSUMS:
            integrity.verify(folder, manifest["files"])
        yield StoredRun(
            folder, manifest["predictor"], read_saved_graph(folder / "graph"), manifest["provenance"]
        )


def require_model(run: Path) -> Path:
    """The folder of a run's model, once it is known that nothing in the run leads outside it."""
    if (folder := model_folder(run)) is None:
        cause = f"it has no {_MODEL}/{MANIFEST}" if run.exists() else "there is no such folder"
        raise KGFlatError(f"{run} is not a run: {cause}")
    list(integrity.plain_files(folder))
    for name in _EDITING:
        list(integrity.plain_files(run / name, skipped=[LOGS, "wandb"]))
    return folder


@contextmanager
def reporting_damage(run: Path) -> Iterator[None]:
    try:
        yield
    except KGFlatError:
        raise
    except Exception as error:  # tokenizers raises the bare class
        raise KGFlatError(f"the run {run} is damaged: {first_line(error)}") from error


def model_folder(run: Path) -> Path | None:
    # A kill between the two renames of a swap leaves only the previous model.
    return next((run / name for name in (_MODEL, _PREVIOUS) if (run / name / MANIFEST).is_file()), None)


@contextmanager
def _reporting_failure(run: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise KGFlatError(f"cannot save the run {run}: {first_line(error)}") from error


def _write_manifest(folder: Path, manifest: dict[str, Any], provenance: dict[str, Any]) -> None:
    manifest = manifest | {"provenance": provenance, "provenance_checksum": _checksum(provenance)}
    replace_file(folder / MANIFEST, json.dumps(manifest, indent=2).encode())


def _read_manifest(run: Path, folder: Path) -> dict[str, Any]:
    with reporting_damage(run):
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if (version := manifest["format_version"]) not in (_WITHOUT_CHECKSUMS, FORMAT_VERSION):
            raise KGFlatError(
                f"{run} has format version {version}, and this kgflat reads up to {FORMAT_VERSION}"
            )
        checksum = _checksum(manifest["provenance"])
        if version != _WITHOUT_CHECKSUMS and checksum != manifest["provenance_checksum"]:
            raise ValueError(f"{MANIFEST} was altered after it was saved")
    return manifest


def _checksum(provenance: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(provenance).encode()).hexdigest()
