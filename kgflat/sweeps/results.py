"""From trials' records to rows: one for each trial, and one for each group of seeds."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kgflat.sweeps.records import Record
from kgflat.sweeps.trials import Trial, as_text, digest

Row = dict[str, Any]
Results = Sequence[tuple[Trial, Record | None]]

_RANKING = ("mrr", "hits@1", "hits@3", "hits@10")
_COSTS = ("ms_per_edit", "parameters")


def status(result: Record | None) -> str:
    return "pending" if result is None else "failed" if "error" in result else "done"


def figures(result: Record) -> dict[str, tuple[float | None, float | None]]:
    """Each figure of a finished trial, with its standard error."""
    report = result["score"]["report"]
    if "build" in result:
        errors = report["standard_errors"]
        found = {key: (report[key], errors.get(key)) for key in (*report["queries"], *_COSTS)}
        found["fit_steps"] = (result["fit"]["report"] or {}).get("steps"), None
    else:
        found = {key: (report[key], report.get(f"{key}_se")) for key in _RANKING if key in report}
    return found | {"fit_seconds": (result["fit"]["seconds"], None)}


def measured(result: Record) -> Row:
    """The figures, then whatever else the report says in single values, such as hashes and counts."""
    row: Row = {}
    for key, (value, error) in figures(result).items():
        row |= {key: value} | ({} if error is None else {f"{key}_se": error})
    report = result["score"]["report"]
    return row | {key: value for key, value in report.items() if not isinstance(value, dict | list)}


def trial_rows(results: Results) -> list[Row]:
    rows = []
    for (trial, result), labels in zip(results, _labels(results), strict=True):
        row = {"trial": trial.name, **labels, "seed": trial.seed, "status": status(result)}
        found: Row = {}
        if result is not None:
            found = {"error": result["error"]} if "error" in result else measured(result)
        rows.append(row | {key: value for key, value in found.items() if key not in row})
    return rows


def summary_rows(results: Results) -> list[Row]:
    """Means over the seeds that finished. "X_spread" is their deviation, or one seed's standard error."""
    groups: dict[str, list[tuple[Row, Record | None]]] = defaultdict(list)
    for (trial, result), labels in zip(results, _labels(results), strict=True):
        groups[digest(trial.graph, trial.method, trial.settings)].append((labels, result))
    rows = []
    for group in groups.values():
        finished = [result for _, result in group if result and status(result) == "done"]
        done, row = [figures(result) for result in finished], group[0][0]
        row["candidates"] = finished[0]["score"]["report"].get("candidates") if finished else None
        row |= {"seeds": len(done), "spread": {0: None, 1: "se"}.get(len(done), "sd")}
        for key in done[0] if done else ():
            values = [value for seed in done if (value := seed.get(key, (None, None))[0]) is not None]
            deviation = statistics.stdev(values) if len(values) > 1 else None
            row[key] = statistics.mean(values) if values else None
            row[f"{key}_spread"] = done[0][key][1] if len(done) == 1 else deviation
        rows.append(row)
    return rows


def _labels(results: Results) -> list[Row]:
    """What tells the trials apart, under the same columns for all."""
    settings = dict.fromkeys(key for trial, _ in results for key in trial.settings)
    # The set's own label says whether it is a rebuilt one, whatever the file calls it.
    sets = {
        trial.build: result["build"]["report"]["edit_set"]
        for trial, result in results
        if result and "build" in result
    }
    return [
        {"graph": trial.graph}
        | ({"edit_set": sets.get(trial.build)} if trial.build else {})
        | {"method": trial.method}
        | {key: _cell(trial.settings[key]) if key in trial.settings else None for key in settings}
        for trial, _ in results
    ]


def _cell(value: Any) -> Any:
    return value if type(value) in (int, float) else as_text(value)
