"""Reads and checks a sweep file."""

import difflib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from kgflat.errors import KGFlatError, first_line
from kgflat.graph.readers.table import read_text

Options = dict[str, Any]  # by dotted names that start with a stage, such as fit.model.dropout

STAGES = ("build", "fit", "score")
_KEYS = ("kind", "graphs", "methods", "settings", "seeds", "split", "bases", "wandb", *STAGES)
_WANDB_KEYS = ("project", "entity", "group", "mode")
# A trial's labels would be false, or its files elsewhere, if a file could set these.
_OURS = {"out", "run", "name", "method", "data.graph", "seed_everything", "overwrite", "json", "device"}


@dataclass(frozen=True)
class Entry:
    """A graph or a method: its label in the table, its name on the command line, and what it alone gets."""

    label: str
    name: str | None
    options: Options = field(default_factory=dict)
    settings: dict[str, list[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Sweep:
    editing: bool
    graphs: list[Entry]
    methods: list[Entry]
    seeds: list[int]
    split: str
    options: Options
    settings: dict[str, list[Any]]
    bases: Path | None
    wandb: dict[str, str] | None


def read_sweep(path: Path) -> Sweep:
    text = read_text(path)
    try:
        # Unlike PyYAML alone, this refuses a repeated key and reads 1e-3 as a number.
        is_mapping = isinstance(yaml.compose(text), yaml.MappingNode)
        return _sweep(OmegaConf.to_container(OmegaConf.create(text)) if is_mapping else None)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise KGFlatError(f"{path}{line}: {error.problem}") from error
    except (KGFlatError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise KGFlatError(f"{path}: {first_line(error)}") from error


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Options:
    flat: Options = {}
    for key, value in tree.items():
        is_group = isinstance(value, dict) and "class_path" not in value
        found = flatten(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
        if repeated := flat.keys() & found.keys():
            raise KGFlatError(f"{min(repeated)} is given twice")
        flat |= found
    return flat


def checked_options(tree: Mapping[Any, Any], editing: bool) -> Options:
    options = {}
    for given, value in flatten(tree).items():
        key = given.replace("-", "_")
        stage, _, name = key.partition(".")
        if key in STAGES and value is None:
            continue
        if stage not in STAGES or not re.fullmatch(r"\w[\w.]*\+?", name):
            raise KGFlatError(f"{given!r} is no option; write one like fit.model.dropout or score.limit")
        if stage == "build" and not editing:
            raise KGFlatError(f"{key} needs `kind: editing`; completion has no build")
        if name in _OURS or (key == "fit.model.predictor" and not editing):
            raise KGFlatError(f"{key} is set by the sweep, from graphs, methods, seeds, --out or --device")
        options[key] = value
    return options


def _sweep(tree: Any) -> Sweep:
    if not isinstance(tree, dict):
        raise KGFlatError("a sweep file has keys, such as `kind: completion` and `graphs: [world]`")
    _require_known(tree, _KEYS, "")
    editing = _choice(tree.get("kind"), "kind", ("completion", "editing")) == "editing"
    seeds = _listed(tree.get("seeds", [0]), "seeds")
    if not all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds):
        raise KGFlatError(f"seeds must be whole numbers from 0 to 2^32 - 1, unlike {seeds}")
    if (bases := tree.get("bases")) is not None and not (editing and isinstance(bases, str)):
        raise KGFlatError("bases names the folder of an editing sweep's base models")
    default = [Entry("default", None)]
    return Sweep(
        editing=editing,
        graphs=_entries(tree.get("graphs"), "graph", editing),
        methods=_entries(tree["methods"], "method", editing) if "methods" in tree else default,
        seeds=seeds,
        split=_choice(tree.get("split", "test"), "split", ("test", "valid")),
        options=_options(tree, editing),
        settings=_settings(tree, editing),
        bases=None if bases is None else Path(bases).expanduser(),
        wandb=_wandb(tree.get("wandb", False)),
    )


def _entries(given: Any, what: str, editing: bool) -> list[Entry]:
    if not given or not isinstance(given, dict | list):
        raise KGFlatError(f"{what}s must be a list of names, or names with their options")
    entries = []
    for label in _listed(list(given), f"{what}s"):
        tree = _mapping(given[label], repr(label)) if isinstance(given, dict) else {}
        _require_known(tree, [what, "settings", *STAGES], f" under {label!r}")
        name = tree.get(what, label)
        for text in (label, name):
            if not isinstance(text, str) or not text.strip():
                raise KGFlatError(f"a {what}'s name is text, unlike {text!r}; quote it, or drop its dash")
        entries.append(Entry(label, name, _options(tree, editing), _settings(tree, editing)))
    return entries


def _options(tree: dict[Any, Any], editing: bool) -> Options:
    return checked_options({key: tree[key] for key in tree if _stem(key) in STAGES}, editing)


def _settings(tree: dict[Any, Any], editing: bool) -> dict[str, list[Any]]:
    settings = checked_options(_mapping(tree.get("settings"), "settings"), editing)
    return {key: _listed(values, f"the setting {key}") for key, values in settings.items()}


def _wandb(given: Any) -> dict[str, str] | None:
    if isinstance(given, bool):
        return {} if given else None
    if not isinstance(given, dict) or not all(isinstance(value, str) for value in given.values()):
        raise KGFlatError(f"wandb must be true, false, or text under {', '.join(_WANDB_KEYS)}")
    _require_known(given, _WANDB_KEYS, " under wandb")
    _choice(given.get("mode", "online"), "wandb's mode", ("online", "offline"))
    return given


def _stem(key: Any) -> str:
    stem = str(key).partition(".")[0]
    return stem if stem in STAGES else str(key)


def _require_known(tree: dict[Any, Any], known: Collection[str], place: str) -> None:
    for key in tree:
        if _stem(key) not in known:
            near = difflib.get_close_matches(str(key).lower(), known, n=1, cutoff=0.7)
            advice = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}"
            raise KGFlatError(f"unknown key {key!r}{place}; {advice}")


def _choice(value: Any, what: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise KGFlatError(f"{what} must be {' or '.join(choices)}" + f", not {value!r}" * (value is not None))
    return value


def _mapping(value: Any, what: str) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise KGFlatError(f"{what} must hold keys and values, not {value!r}")
    return value or {}


def _listed(values: Any, what: str) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise KGFlatError(f"{what} must be a list of values in brackets, not {values!r}")
    for index, value in enumerate(values):
        if value in values[:index]:
            raise KGFlatError(f"{value!r} is given twice in {what}")
    return values
