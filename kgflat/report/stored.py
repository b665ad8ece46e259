"""What training and editing have left in a run."""

import csv
import json
import math
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import safe_open

from kgflat.models import LinkPredictor, runs
from kgflat.models.editable import EditablePredictor

type Curves = dict[str, dict[int, float]]  # by metric, then by step

_EDITING_FIGURES = {
    "succ@1": "Succ@1",
    "succ@3": "Succ@3",
    "rk@3": "RK@3",
    "reworded_succ@1": "Reworded",
    "er_roc": "ER_roc",
    "rk_roc": "RK_roc",
}


class EditorScores(NamedTuple):
    split: str
    edits: int
    batch_size: int
    protocol: str
    figures: dict[str, tuple[float | None, float | None]]  # by title: the value and its standard error
    ms_per_edit: float
    is_current: bool  # whether they were measured on the model that the run now holds


class StoredEditor(NamedTuple):
    name: str
    curves: Curves
    scores: list[EditorScores]


def curves(folder: Path) -> Curves:
    """The metrics of the training that made a run's model or an editor, and of any that it resumed."""
    fit = _provenance(folder).get("fit", {}).get("id")
    logs = [log for log in folder.glob(f"{runs.LOGS}/version_*/metrics.csv") if _fit_of(log) in (None, fit)]
    found: Curves = {}
    # By length first, so that version 10 follows version 9.
    for path in sorted(logs, key=lambda path: (len(path.parent.name), path), reverse=True):
        start = min(found.get("step", []), default=math.inf)
        with runs.reporting_damage(folder):
            earlier = _logged(path, before=start)
        if found and "train/loss" not in earlier:  # so the later one began afresh
            break
        found = {metric: earlier.get(metric, {}) | found.get(metric, {}) for metric in earlier | found}
    return found


def _provenance(folder: Path) -> dict[str, Any]:
    if runs.is_run(folder):
        return runs.read_provenance(folder)
    if not (path := folder / "editor.safetensors").is_file():
        return {}
    with runs.reporting_damage(folder), safe_open(path, "pt") as file:
        return json.loads(file.metadata()["about"])["provenance"]


def _fit_of(log: Path) -> str | None:
    """None where the log does not say, as in one of an earlier release."""
    path = log.with_name("hparams.yaml")
    match = re.search(rb"^fit_id: '?(\w+)", path.read_bytes(), re.MULTILINE) if path.is_file() else None
    return match[1].decode() if match else None


def _logged(path: Path, before: float) -> Curves:
    found: Curves = {}
    with path.open(encoding="utf-8", newline="") as file:
        # A kill can cut the last line short.
        for row in csv.DictReader(line for line in file if line.endswith("\n")):
            for metric, value in row.items():
                if value and (step := int(row["step"])) < before:
                    found.setdefault(metric, {})[step] = float(value)
    return found


def editors(run: Path, model: LinkPredictor) -> list[StoredEditor]:
    """Those that have curves or scores."""
    found, fingerprint = [], cache(model.fingerprint)  # which reads every weight
    for folder in sorted(run.glob("editors/*/")):
        with runs.reporting_damage(run):
            paths = [path for split in ("test", "valid") if (path := folder / f"{split}.json").is_file()]
            scores = [_scores(json.loads(path.read_bytes()), fingerprint()) for path in paths]
        found.append(StoredEditor(folder.name, curves(folder), scores))
    return [editor for editor in found if editor.curves or editor.scores]


def edits(model: LinkPredictor) -> list[dict[str, Any]]:
    """The log's records, oldest first."""
    return list(model.revision.log) if isinstance(model, EditablePredictor) else []


def _scores(report: dict[str, Any], fingerprint: str) -> EditorScores:
    def number(value: Any) -> float | None:
        return None if value is None else float(value)

    errors = report["standard_errors"]
    return EditorScores(
        report["split"],
        int(report["edits"]),
        int(report["batch_size"]),
        report["protocol"],
        {title: (number(report[key]), number(errors.get(key))) for key, title in _EDITING_FIGURES.items()},
        float(report["ms_per_edit"]),
        report["base_model_hash"] == fingerprint,
    )
