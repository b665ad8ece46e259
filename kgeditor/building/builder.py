"""The stages of a build. Each trained model is kept in `RUN/.build`, so a build resumes after the last."""

import json
import math
import os
import shutil
from argparse import ArgumentError
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jsonargparse import ArgumentParser

import kgflat
from kgeditor import store
from kgeditor.building import plans, selection
from kgeditor.building.recipes import NAMED_SETS, Recipe, find_named_set, for_named_set
from kgflat.errors import KGFlatError
from kgflat.evaluation import SAW_TEST_FACTS
from kgflat.files import replace_file
from kgflat.graph import EditSet, Graph, GraphSource, ReadOptions, is_published, read_published
from kgflat.models import LinkPredictor, MaskedPredictor, runs
from kgflat.training.messages import explain

_WORK = ".build"
_SCOUT_SHARE = 0.3  # of the base model's steps


def build_run(
    source: GraphSource, out: Path, recipe: Recipe, device: str | torch.device | None, overwrite: bool
) -> EditSet:
    """Make the run `out`: a base model and its edit set. A run that this same call made is left as it is."""
    if str(recipe.trainer.get("devices", 1)) != "1" or os.environ.get("WORLD_SIZE", "1") != "1":
        raise KGFlatError("a build runs on one device; its steps would race between processes")
    name, given, data = find_named_set(source), None, dict(recipe.data)
    dotted = [key for key in data if key.startswith("read.")]
    reading = data.pop("read", {}) | {key.removeprefix("read."): data.pop(key) for key in dotted}
    if name is not None:
        source, recipe = for_named_set(name, recipe)
    elif isinstance(source, str | os.PathLike):
        if is_published(folder := Path(source).expanduser()):
            given = read_published(folder, recipe.seed)
        elif recipe.task is None and store.has_edit_set(folder):
            given = replace(store.read_edit_set(folder), origin={})  # which describes the other model
    _require_consistent(recipe, given)
    if given is not None and reading:
        raise KGFlatError(f"{given.name} is an edit set, so the reading option {min(reading)} has no effect")
    graph = kgflat.load_graph(source, **_typed(reading)) if given is None else given.graph
    # Through JSON, so that it compares equal with a stored one.
    order = {"graph": graph.content_hash if given is None else given.content_hash(), "recipe": asdict(recipe)}
    order = json.loads(json.dumps(order, default=str))
    if (
        not overwrite
        and store.has_edit_set(out)
        and order.items() <= (made := store.read_edit_set(out)).origin.items()
    ):
        return made
    work = _work_folder(out, order, overwrite)

    def train(stage: str, facts: Graph, steps: int) -> LinkPredictor:
        if (work / stage).exists():
            model = kgflat.load(work / stage, device)
        else:
            options: dict[str, Any] = {"model": recipe.model, "data": data, "seed": recipe.seed}
            options["trainer"] = recipe.trainer | {"max_steps": steps}
            # An interrupted `fit` leaves a run too, which must not pass for a finished one.
            model = kgflat.fit(facts, work / "training", device=device, overwrite=True, **options)
            (work / "training").rename(work / stage)
        if model.graph.content_hash != facts.content_hash:
            raise KGFlatError(
                f"the unfinished build in {out} chose other facts; delete {work} to start afresh"
            )
        return model

    if given is None:
        base, edits = _rebuild(graph, name, recipe, train)
    elif recipe.checkpoint is None:
        base, edits = train("base", graph, recipe.steps), given
    else:
        base, edits = MaskedPredictor.from_checkpoint(Path(recipe.checkpoint).expanduser(), graph), given
    base.provenance[SAW_TEST_FACTS] = given is not None or bool(recipe.all_splits and len(graph.test))
    edits = replace(edits, origin=edits.origin | order | {"base": base.fingerprint()})
    if (work / "base" / runs.LOGS).exists():
        shutil.copytree(work / "base" / runs.LOGS, out / runs.LOGS, dirs_exist_ok=True)
    store.write_run(out, base, edits)
    shutil.rmtree(work)
    return edits


def _typed(reading: dict[str, Any]) -> dict[str, Any]:
    """Reading options from a command line are text, until they are parsed as `kgflat fit` parses them."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(ReadOptions, "data.read")
    texts = {name: value for name, value in reading.items() if isinstance(value, str)}
    try:
        parsed = parser.parse_args([f"--data.read.{name}={text}" for name, text in texts.items()])
    except ArgumentError as error:
        raise explain(error, parser) from error
    return reading | {name: parsed[f"data.read.{name}"] for name in texts}


def _rebuild(
    graph: Graph, name: str | None, recipe: Recipe, train: Callable[[str, Graph, int], LinkPredictor]
) -> tuple[LinkPredictor, EditSet]:
    assert recipe.task is not None
    random, facts = np.random.default_rng(recipe.seed), plans.pretraining_graph(graph, recipe)
    if recipe.task == "edit":
        scout_steps = math.ceil(_SCOUT_SHARE * recipe.steps)
        plan = plans.corrupt(facts, recipe, random, lambda pool: train("scout", pool, scout_steps))
    else:
        plan = plans.hold_out_entities(facts, recipe, random)
    base = train("base", plan.graph, recipe.steps)
    name = name or f"{recipe.task[0].upper()}-{graph.name}"
    chosen = selection.select(base, plan, recipe, random)
    edits = EditSet(name, recipe.task, plan.graph, withheld=plan.withheld, rebuilt=True, **chosen)
    if problems := edits.overlaps():
        raise KGFlatError(f"the edit set is unsound: {'; '.join(problems)}")
    return base, edits


def _require_consistent(recipe: Recipe, given: EditSet | None) -> None:
    if given is None and recipe.task is None:
        raise KGFlatError(f"name a task, edit or add, or one of the sets {', '.join(NAMED_SETS)}")
    if given is None and recipe.checkpoint is not None:
        raise KGFlatError(
            "a checkpoint goes with the folder of the published edit set that it was trained for"
        )
    if given is not None and recipe.task not in (None, given.task):
        raise KGFlatError(f"{given.name} is a set for the task {given.task}, not {recipe.task}")


def _work_folder(out: Path, order: dict[str, Any], overwrite: bool) -> Path:
    """What was trained under another order is of no use, and takes `overwrite` to throw away."""
    work = out / _WORK
    record = work / "order.json"
    # These only choose among what the base model answers, so changing them trains nothing again.
    selecting = ["locality", *["edits", "rank_cap"] * (order["recipe"]["task"] == "add")]
    order = order | {"recipe": {key: value for key, value in order["recipe"].items() if key not in selecting}}
    if not work.exists() or runs.is_run(out):
        runs.check_destination(out, overwrite)
    if record.exists() and json.loads(record.read_bytes()) != order:
        if not overwrite and any((work / stage).exists() for stage in ("scout", "base")):
            raise KGFlatError(
                f"{out} holds an unfinished build with other options; repeat those, or overwrite it"
            )
        shutil.rmtree(work)
    work.mkdir(parents=True, exist_ok=True)
    replace_file(record, json.dumps(order).encode())
    return work
