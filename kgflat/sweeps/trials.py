"""Crosses a sweep into trials, each a chain of commands."""

import hashlib
import itertools
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kgflat.errors import KGFlatError
from kgflat.recipes import recipe_path
from kgflat.sweeps.file import Entry, Options, Sweep

_LONGEST_NAME = 100  # that an editor may have


@dataclass(frozen=True)
class Step:
    """One command. Trials whose steps have the same folder share that step."""

    stage: str
    command: tuple[str, ...]
    folder: Path  # that it makes, or scores
    key: str  # changes with whatever decides its outcome, the steps before it included


@dataclass(frozen=True)
class Trial:
    name: str
    graph: str
    method: str
    settings: Options
    seed: int
    options: Options  # all that the file gives it, the settings included
    build: Step | None
    fit: Step
    score: Step


def cross(sweep: Sweep, out: Path) -> list[Trial]:
    trials = []
    for graph, method in itertools.product(sweep.graphs, sweep.methods):
        options: Options = {}
        settings: dict[str, list[Any]] = {}
        for level in (sweep, graph, method):
            # The more specific level wins, even with one value against several.
            settings = {key: settings[key] for key in settings if key not in level.options} | level.settings
            options |= level.options
        for *values, seed in itertools.product(*settings.values(), sweep.seeds):
            chosen = dict(zip(settings, values, strict=True))
            trials.append(_trial(sweep, out, graph, method, options | chosen, chosen, seed))
    # Some file systems ignore case.
    name, count = Counter(trial.name.casefold() for trial in trials).most_common(1)[0]
    if count > 1:
        raise KGFlatError(f"two trials would be named {name}; labels and values must differ beyond case")
    return trials


def shard(trials: list[Trial], index: int, count: int) -> list[Trial]:
    """Shard `index`, from 1. Trials that score one model stay together, or they would wait for each other."""
    models = list(dict.fromkeys(trial.fit.folder for trial in trials))
    mine = set(models[index - 1 :: count])
    return [trial for trial in trials if trial.fit.folder in mine]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _trial(
    sweep: Sweep, out: Path, graph: Entry, method: Entry, options: Options, settings: Options, seed: int
) -> Trial:
    def varied(stage: str) -> list[str]:
        return [f"{key}={as_text(value)}" for key, value in sorted(_of(stage, settings).items())]

    own_base = [method.label] if _of("build", method.options) else []
    base = _name(graph.label, *own_base, *varied("build"))
    seeded = [method.label, *varied("fit"), f"seed={seed}"]
    run, model, build = (sweep.bases or out / "models") / base, _name(*seeded), None
    fitting = _of("fit", options) | {"seed_everything": seed}
    if sweep.editing:
        # Other work may depend on a base model outside the sweep's folder, so that is never replaced.
        where = [f"--out={run}", "--json", *["--overwrite"] * (sweep.bases is None)]
        building = _of("build", options) | {"data.graph": graph.name}
        build = _training("kgeditor", "build", building, where, run, None)
        fitting |= {"method": method.name} if method.name else {}
        program, source = "kgeditor", [f"--run={run}", f"--name={model}"]
        if "." in (backbone := str(building.get("model.predictor"))):
            source.append(f"--predictor={backbone}")
        where = [*source, "--overwrite", "--json"]
        fit = _training(program, "fit", fitting, where, run / "editors" / model, build)
    else:
        fitting |= {"data.graph": graph.name}
        fitting |= {"model.predictor": method.name} if method.name else {}
        program, source = "kgflat", [f"--run={run / model}"]
        fit = _training(program, "fit", fitting, [f"--out={run / model}", "--overwrite"], run / model, None)
    if method.name and "." in method.name:
        # A saved run never says what to import, so a user's class is named again.
        source.append(f"--{'method' if sweep.editing else 'predictor'}={method.name}")
    scoring = [program, "test" if sweep.split == "test" else "validate"]
    scoring += _scoring_arguments({"seed": seed} | _of("score", options))
    score = Step("score", (*scoring, *source, "--json"), fit.folder, digest(scoring, fit.key))
    name = f"{base}/{_name(*seeded, *varied('score'))}"
    return Trial(name, graph.label, method.label, settings, seed, options, build, fit, score)


def _training(
    program: str, stage: str, options: Options, where: list[str], folder: Path, after: Step | None
) -> Step:
    """`where` stays out of the key, so that a sweep's folder can be moved."""
    given = options.get("config") or []
    paths = given if isinstance(given, list) else [given]
    configs = [Path(recipe_path(str(path))).expanduser() for path in paths]
    if missing := [path for path in configs if not path.is_file()]:
        raise KGFlatError(f"{stage}.config: there is no file {missing[0]}")
    arguments = [f"--{key}={as_text(value)}" for key, value in sorted(options.items()) if key != "config"]
    recipes = [path.read_bytes().hex() for path in configs]
    command = (program, stage, *(f"--config={path}" for path in configs), *arguments, *where)
    return Step(stage, command, folder, digest(program, stage, recipes, arguments, after and after.key))


def _scoring_arguments(options: Options) -> list[str]:
    """The scoring commands use argparse, which spells things otherwise than the training commands."""
    arguments = []
    for key, value in sorted(options.items()):
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, list):
            arguments += [f"--{flag}", *map(as_text, value)]
        elif value is not None or key == "rank_cap":  # whose null is not its default
            arguments.append(f"--{flag}={as_text(value)}")
    return arguments


def _of(stage: str, options: Options) -> Options:
    return {key.partition(".")[2]: value for key, value in options.items() if key.startswith(f"{stage}.")}


def _name(*parts: str) -> str:
    """Fit for a folder and for an editor. A hash keeps apart names that had to be changed for that."""
    name = "+".join(parts)
    safe = re.sub(r"^\W|[^\w.=+-]", "_", name, flags=re.ASCII)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 9]}-{digest(name)[:8]}"
