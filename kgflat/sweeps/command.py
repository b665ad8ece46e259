"""From the options of `kgflat sweep` to what it prints."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kgflat.sweeps.file import read_sweep
from kgflat.sweeps.narrowing import narrow
from kgflat.sweeps.results import status
from kgflat.sweeps.runner import Runner
from kgflat.sweeps.sweeping import Sweeper
from kgflat.sweeps.trials import cross, shard


def run_sweep(options: Namespace, settings: Sequence[str]) -> tuple[Any, str, int]:
    """The result for JSON, its text and the exit status."""
    path = Path(options.file).expanduser()
    out = Path(options.out or Path("runs", "sweeps", path.stem)).expanduser()
    whole = read_sweep(path)
    if options.wandb is not None:
        whole = replace(whole, wandb=(whole.wandb or {}) if options.wandb else None)
    sweep = narrow(whole, options.graph, options.method, options.seed, settings)
    trials = cross(sweep, out)
    mine = shard(trials, *options.shard)
    if options.dry_run:
        states = {trial.name: status(Runner(out, None).stored(trial)) for trial in mine}
        return states, "\n".join(f"{state:8}{name}" for name, state in states.items()), 0
    sweeper = Sweeper(sweep, path.stem, out, options.device)
    failures = sweeper.run(mine)
    # The table of a part must not replace that of the whole.
    return *sweeper.tabulate(trials, write=sweep == whole), int(failures > 0)
