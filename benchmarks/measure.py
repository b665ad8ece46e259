"""What the benchmarks share: timing a command from outside or a call from within, and printing tables."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

KGFLAT = Path(sys.executable).with_name("kgflat")


class Measured(NamedTuple):
    output: str
    started: float  # time.time()
    seconds: float
    peak_gigabytes: float
    first_step_seconds: float | None  # when a progress bar first showed a finished step


def measure(*command: object) -> Measured:
    started, first_step, progress = time.time(), None, b""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=subprocess.PIPE)
        assert process.stderr is not None
        while chunk := os.read(process.stderr.fileno(), 4096):
            progress = progress[-2000:] + chunk
            if first_step is None and b"step=" in progress:
                first_step = time.time() - started
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command} failed:\n{progress.decode(errors='replace')}")
        output.seek(0)
        gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        return Measured(output.read(), started, time.time() - started, gigabytes, first_step)


def timed[Result](work: Callable[[], Result]) -> tuple[float, Result]:
    """Seconds, and what the work returned."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def training_rate(run: Path) -> float:
    """The examples a second that a run's latest log ends with."""
    with max(run.rglob("metrics.csv"), key=lambda path: path.stat().st_mtime).open() as log:
        *_, rate = filter(None, (row["train/examples_per_second"] for row in csv.DictReader(log)))
    return float(rate)


def print_row(*cells: object) -> None:
    """A row of a Markdown table. Numbers keep three digits."""
    texts = (f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def chosen(description: str | None, names: Collection[str], out: str) -> tuple[list[str], Path]:
    """The names on the command line, by default all, and the folder for their results."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--out", type=Path, default=Path(out))
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"unknown name {min(unknown)}")
    options.out.mkdir(parents=True, exist_ok=True)
    return options.names or list(names), options.out


def run_chosen(
    description: str | None, trials: Mapping[str, Any], out: str, run: Callable[[Any, Path], Any]
) -> None:
    """Run each chosen trial that has no result yet, in a folder of its own, and print all their results."""
    names, folder = chosen(description, trials, out)
    for name in names:
        result = folder / f"{name}.json"
        if not result.exists():
            result.write_text(json.dumps(run(trials[name], folder / name)))
        print(name, result.read_text(), flush=True)
