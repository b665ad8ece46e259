"""Options of the command line that pick a part of a sweep. `wandb agent` picks one trial with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kgflat.errors import KGFlatError, require_range
from kgflat.sweeps.file import Entry, Sweep, checked_options


def narrow(
    sweep: Sweep, graph: str | None, method: str | None, seed: int | None, settings: Sequence[str]
) -> Sweep:
    """`settings` are arguments such as `--fit.model.dropout=0.1`. Each replaces the file's values."""
    require_range(0, 2**32 - 1, seed=seed)
    options = checked_options(dict(map(_setting, settings)), sweep.editing)
    fixed = {key: [value] for key, value in options.items()}
    methods = _picked(sweep.methods, method, "method")
    return replace(
        sweep,
        graphs=_picked(sweep.graphs, graph, "graph"),
        # A method's settings win over all others.
        methods=[replace(entry, settings=entry.settings | fixed) for entry in methods],
        seeds=sweep.seeds if seed is None else [seed],
    )


def _setting(argument: str) -> tuple[str, Any]:
    key, equals, text = argument.partition("=")
    if not (key.startswith("--") and equals):
        raise KGFlatError(f"unknown option {argument}; a setting is written as --fit.model.dropout=0.1")
    try:
        # An agent spells null as Python does.
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
        return key[2:], None if text == "None" else parsed["value"]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise KGFlatError(f"the value of {key} is not YAML: {text!r}") from error


def _picked(entries: list[Entry], label: str | None, what: str) -> list[Entry]:
    if picked := [entry for entry in entries if label in (None, entry.label)]:
        return picked
    raise KGFlatError(f"the sweep has no {what} {label!r}, only {', '.join(e.label for e in entries)}")
