"""Logs trials to W&B. Only a sweep that has it turned on imports this module."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb  # isort: skip (a wandb/ folder of runs would pass for a package of ours)

from kgflat.errors import KGFlatError, first_line
from kgflat.sweeps.file import flatten
from kgflat.sweeps.records import Record
from kgflat.sweeps.results import Row, measured
from kgflat.sweeps.tables import columns
from kgflat.sweeps.trials import Trial, digest


class Tracker:
    def __init__(self, options: dict[str, str], name: str, out: Path, for_agent: bool) -> None:
        defaults = {"project": "kgflat", "entity": None, "group": name, "mode": None}
        variables = {key: f"WANDB_{'RUN_GROUP' if key == 'group' else key.upper()}" for key in defaults}
        self._options: dict[str, Any] = {
            key: os.environ.get(variables[key]) or options.get(key, default)
            for key, default in defaults.items()
        }
        if options.get("mode") == "offline":  # nothing may override a wish to send nothing
            self._options["mode"] = "offline"
        self._out, self._for_agent = out, for_agent
        self.destination = digest(self._options)  # to tell where a stored trial has been logged

    @contextmanager
    def run(self, name: str, job_type: str) -> Iterator[Any]:
        # An agent has chosen the run's id. Otherwise an id in the environment would merge all trials.
        identity = None if self._for_agent else uuid.uuid4().hex[:12]
        try:
            run = wandb.init(
                name=name, job_type=job_type, id=identity, dir=self._out, reinit="create_new", **self._options
            )
        except (wandb.Error, ValueError) as error:
            raise KGFlatError(f"W&B: {first_line(error)} (WANDB_MODE=offline needs no account)") from error
        with run:
            yield run

    def log_trial(self, run: Any, trial: Trial, result: Record) -> None:
        resolved = flatten({stage: result.get(stage, {}).get("config") or {} for stage in ("build", "fit")})
        labels = {"graph": trial.graph, "method": trial.method, "seed": trial.seed}
        config = resolved | trial.options | labels
        # What an agent chose is there already, and locked.
        run.config.update({key: value for key, value in config.items() if key not in run.config})
        if "error" in result:
            run.summary["error"] = result["error"]
            run.finish(exit_code=1)
            return
        run.define_metric("*", step_metric="step")
        for row in result["fit"]["curves"]:
            run.log(row)
        run.summary.update(measured(result))

    def log_table(self, rows: Sequence[Row]) -> None:
        names = columns(rows)
        data = [[row.get(name) for name in names] for row in rows]
        with self.run("comparison", "comparison") as run:
            run.log({"comparison": wandb.Table(columns=[*names], data=data, allow_mixed_types=True)})
