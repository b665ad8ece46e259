"""What `kgeditor` keeps in a run, beside the model.

RUN/edit-set/        the edit set, which names its base model by a fingerprint
RUN/editors/NAME/    a trained editor, which does the same; its options, its logs and its latest reports
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import yaml

import kgflat
from kgeditor.methods.base import FINGERPRINTS, EditMethod, editable
from kgflat.errors import KGFlatError
from kgflat.files import replace_file
from kgflat.graph import SPLITS, EditSet, load_graph
from kgflat.models import LinkPredictor
from kgflat.models.editable import EditablePredictor
from kgflat.models.revision import Revision, no_facts

_EDIT_SET, _EDITORS, _EDITOR_FILE = "edit-set", "editors", "editor.safetensors"


def has_edit_set(run: Path) -> bool:
    return (run / _EDIT_SET).is_dir()


def read_edit_set(run: Path) -> EditSet:
    """Without loading the model."""
    _require_edit_set(run)
    return EditSet.read(run / _EDIT_SET, load_graph(run))


def open_benchmark(run: Path, device: str | torch.device | None) -> tuple[EditablePredictor, EditSet]:
    """The run's base model, without any edits that the run has gathered since, and its edit set."""
    _require_edit_set(run)
    model = editable(kgflat.load(run, device))
    model.change, model.taught, model.revision = None, no_facts(), Revision()
    model.requires_grad_(False)
    edits, FINGERPRINTS[model] = EditSet.read(run / _EDIT_SET, model.trained_graph), model.fingerprint()
    if edits.origin.get("base") != FINGERPRINTS[model]:
        raise KGFlatError(f"the edit set in {run} was built for another model than the run now holds")
    return model, edits


def write_run(run: Path, base: LinkPredictor, edits: EditSet) -> None:
    """The caller has checked that the folder may be written to."""
    base.write_run(run)
    edits.save(run / _EDIT_SET)


def new_editor_folder(run: Path, name: str, overwrite: bool) -> Path:
    _require_edit_set(run)
    folder = _editor_folder(run, name)
    if (folder / _EDITOR_FILE).exists() and not overwrite:
        raise KGFlatError(
            f"{run} already has an editor {name!r}; choose another name, or set the overwrite option"
        )
    return folder


def write_editor(folder: Path, editor: EditMethod) -> None:
    for split in SPLITS:  # the reports of the editor that this one replaces
        (folder / f"{split}.json").unlink(missing_ok=True)
    editor.save(folder / _EDITOR_FILE)
    if "config" in editor.provenance:
        (folder / "config.yaml").write_text(
            yaml.safe_dump(editor.provenance["config"], sort_keys=False), "utf-8"
        )


def write_report(run: Path, name: str, split: str, report: dict[str, Any]) -> None:
    """For `kgflat report`. Somebody else's run may be read-only, and can be tested all the same."""
    with suppress(OSError):
        replace_file(_editor_folder(run, name) / f"{split}.json", json.dumps(report, indent=2).encode())


def has_editor(run: Path, name: str) -> bool:
    return (_editor_folder(run, name) / _EDITOR_FILE).exists()


def read_editor(run: Path, name: str, model: LinkPredictor) -> EditMethod:
    path = _editor_folder(run, name) / _EDITOR_FILE
    if not path.exists():
        others = ", ".join(sorted(other.parent.name for other in (run / _EDITORS).glob(f"*/{_EDITOR_FILE}")))
        raise KGFlatError(
            f"{run} has no editor {name!r}; train it with `kgeditor fit`"
            + f" (it has {others})" * bool(others)
        )
    return EditMethod.load(path, model)


def _editor_folder(run: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.=+-]{0,99}", name):
        raise KGFlatError(f"an editor's name has up to 100 letters, digits and . = + - _, unlike {name!r}")
    return run / _EDITORS / name


def _require_edit_set(run: Path) -> None:
    if not has_edit_set(run):
        cause = "has no edit set" if run.exists() else "does not exist"
        raise KGFlatError(f"{run} {cause}; `kgeditor build` makes a run with an edit set")
