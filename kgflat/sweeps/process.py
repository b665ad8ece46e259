"""Runs one command in a process of its own, which ends with the sweep's however that is killed."""

import os
import runpy
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path


def execute(command: Sequence[str], log: Path) -> tuple[int, str]:
    """The exit status and standard output of `kgflat ...` or `kgeditor ...`. Standard error goes to `log`."""
    # The child must find the packages where this process did, so in the working folder only if it looks here.
    search = [] if {"", str(Path.cwd())} & set(sys.path) else ["-P"]
    with log.open("ab") as errors:
        done = subprocess.run(
            [sys.executable, *search, "-m", __name__, str(os.getpid()), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            check=False,
        )
    return done.returncode, done.stdout.decode(errors="replace")


def _end_with(parent: int) -> None:
    """An orphan would go on writing to a run whose lock died with the sweep."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    _, sweep, *sys.argv = sys.argv
    if os.name == "posix":  # elsewhere a process does not see its parent change
        threading.Thread(target=_end_with, args=[int(sweep)], daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
