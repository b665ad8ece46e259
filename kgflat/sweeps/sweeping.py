"""Runs a sweep's trials in turn, and writes its tables."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kgflat.errors import KGFlatError
from kgflat.files import replace_file
from kgflat.sweeps import results, tables
from kgflat.sweeps.file import Sweep
from kgflat.sweeps.records import Record, lock, read_record, write_record
from kgflat.sweeps.results import Row, status
from kgflat.sweeps.runner import Runner
from kgflat.sweeps.trials import Trial, digest
from kgflat.tables import printable
lazy from kgflat.sweeps.tracking import Tracker


class Sweeper:
    def __init__(self, sweep: Sweep, name: str, out: Path, device: str | None) -> None:
        self.runner, self._split, self._out = Runner(out, device), sweep.split, out
        self._for_agent = sweep.wandb is not None and bool(os.environ.get("WANDB_SWEEP_ID"))
        self._tracker: Tracker | None = None
        if sweep.wandb is not None:
            self._tracker = Tracker(sweep.wandb, name, out, self._for_agent)

    def run(self, trials: Sequence[Trial]) -> int:
        """Runs those that are not done, earlier failures too. Returns how many failed."""
        if self._for_agent and len(trials) != 1:
            raise KGFlatError(
                f"an agent runs one trial, but its options leave {len(trials)}; give it parameters for the"
                " graph, the method, the seed and each setting"
            )
        self._out.mkdir(parents=True, exist_ok=True)
        failures = 0
        for number, trial in enumerate(trials, start=1):
            print(f"[{number}/{len(trials)}] {trial.name}", file=sys.stderr, flush=True)
            if error := self._run(trial).get("error"):
                print(f"  failed: {printable(error)}", file=sys.stderr, flush=True)
                failures += 1
        return failures

    def tabulate(self, trials: Sequence[Trial], write: bool) -> tuple[dict[str, list[Row]], str]:
        """The rows and the Markdown of all that is stored, whichever shard ran it."""
        # The shard that writes last has then also read last.
        with lock(self._out / "results"):
            stored = [(trial, self.runner.stored(trial)) for trial in trials]
            rows, summary = results.trial_rows(stored), results.summary_rows(stored)
            text = tables.as_markdown(summary, rows, self._split)
            if write and not self._for_agent:
                replace_file(self._out / "trials.csv", tables.as_csv(rows).encode())
                replace_file(self._out / "results.csv", tables.as_csv(summary).encode())
                replace_file(self._out / "results.md", f"{text}\n".encode())
                if self._tracker is not None and all(result for _, result in stored):
                    path, key = self._out / ".comparison.json", digest(summary, self._tracker.destination)
                    if read_record(path, key) is None:
                        self._tracker.log_table(summary)
                        write_record(path, key, {})
        return {"results": summary, "trials": rows}, text

    def _run(self, trial: Trial) -> Record:
        stored, tracker = self.runner.stored(trial), self._tracker
        done = stored if status(stored) == "done" else None
        logged = done.get("logged", []) if done else []
        if tracker is None or (tracker.destination in logged and not self._for_agent):
            return done or self.runner.run(trial)
        # Opened first, so that a missing account costs no training.
        with tracker.run(trial.name, "trial") as run:
            result = done or self.runner.run(trial)
            tracker.log_trial(run, trial, result)
        self.runner.store(trial, result | {"logged": [*logged, tracker.destination]})
        return result
