"""Runs a trial's commands, but not those whose outcome is stored.

OUT/trials/TRIAL.json   a trial's result, or its error
OUT/trials/TRIAL.log    its commands, and what they wrote to standard error
FOLDER/sweep.json       in a model's or an editor's folder: that it is whole, and how it was made
"""

import csv
import json
import shlex
import sys
import time
from pathlib import Path

import yaml

from kgflat.sweeps import process
from kgflat.sweeps.records import Record, lock, read_record, write_record
from kgflat.sweeps.trials import Step, Trial

_MADE = "sweep.json"
_CURVES = "logs/version_*/metrics.csv"


class _StepError(Exception):
    pass


class Runner:
    def __init__(self, out: Path, device: str | None) -> None:
        self._out, self._device = out, device
        self._failures: dict[str, str] = {}  # by key, so that a shared step fails once and not for each trial

    def stored(self, trial: Trial) -> Record | None:
        return read_record(self._path(trial, "json"), trial.score.key)

    def store(self, trial: Trial, result: Record) -> None:
        with lock(path := self._path(trial, "json")):
            write_record(path, trial.score.key, result)

    def run(self, trial: Trial) -> Record:
        """Stores and returns the record of each stage, or an "error"."""
        log, result = self._path(trial, "log"), {}
        log.parent.mkdir(parents=True, exist_ok=True)
        try:
            if trial.build is not None:
                with lock(trial.build.folder):
                    result["build"] = self._make(trial.build, log)
            # Held while scoring too: another sweep may want other settings under this editor's name.
            with lock(trial.fit.folder):
                result["fit"] = self._make(trial.fit, log)
                result["score"] = self._execute(trial.score, log)
        except _StepError as error:
            self.store(trial, failure := {"error": str(error)})
            return failure
        self.store(trial, result)
        return result

    def _path(self, trial: Trial, suffix: str) -> Path:
        return self._out / "trials" / f"{trial.name}.{suffix}"

    def _make(self, step: Step, log: Path) -> Record:
        record = read_record(step.folder / _MADE, step.key)
        # Somebody may have trained another model into the folder since.
        if record is not None and record["config"] == _read_config(step.folder):
            return record
        # An interrupted `fit` leaves a model too, which must not pass for the one that it replaced.
        (step.folder / _MADE).unlink(missing_ok=True)
        earlier = set(step.folder.glob(_CURVES))
        record = self._execute(step, log)
        record["config"] = _read_config(step.folder)
        logs = sorted(set(step.folder.glob(_CURVES)) - earlier)
        record["curves"] = [row for path in logs for row in _read_curves(path)]
        write_record(step.folder / _MADE, step.key, record)
        return record

    def _execute(self, step: Step, log: Path) -> Record:
        if step.key in self._failures:
            raise _StepError(self._failures[step.key])
        command = [*step.command, *[f"--device={self._device}"] * (self._device is not None)]
        print(f"  {(title := ' '.join(command[:2]))}", file=sys.stderr, flush=True)
        with log.open("a", encoding="utf-8") as file:
            print("$", shlex.join(command), file=file)
        started, start = time.monotonic(), log.stat().st_size
        status, output = process.execute(command, log)
        if status == 0:
            try:
                report = json.loads(output) if "--json" in command else None
                return {"command": command, "report": report, "seconds": time.monotonic() - started}
            except ValueError:
                cause = "it printed no JSON"
        elif status < 0:
            cause = f"killed by signal {-status}"
        else:
            said = log.read_bytes()[start:].decode(errors="replace").strip().splitlines()
            cause = said[-1].removeprefix(f"{command[0]}: ") if said else f"exit status {status}"
        self._failures[step.key] = f"{title}: {cause}"
        raise _StepError(self._failures[step.key])


def _read_config(folder: Path) -> Record:
    path = folder / "config.yaml"
    return yaml.safe_load(path.read_bytes()) if path.exists() else {}


def _read_curves(path: Path) -> list[dict[str, float]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [{key: float(text) for key, text in row.items() if text} for row in csv.DictReader(file)]
