"""The stages of a build. Each trained model is kept in `RUN/.build`, so a build resumes after the last."""

import json
import math
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kgflat
from kgeditor import store
from kgeditor.building import plans, selection
from kgeditor.building.recipes import Recipe, find_named_set, for_named_set
from kgflat.errors import KGFlatError
from kgflat.evaluation import SAW_TEST_FACTS
from kgflat.graph import EditSet, Graph, GraphSource
from kgflat.models import LinkPredictor, runs

_WORK = ".build"
_SCOUT_SHARE = 0.3  # of the base model's steps


def build_run(
    source: GraphSource, out: Path, recipe: Recipe, device: str | torch.device | None, overwrite: bool
) -> EditSet:
    """Make the run `out`: a base model and its edit set. A run that this same call made is left as it is."""
    name = find_named_set(source)
    if name is not None:
        source, recipe = for_named_set(name, recipe)
    if recipe.task is None:
        raise KGFlatError("name a task, edit or add, or one of the four published sets")
    graph = kgflat.load_graph(source)
    # Through JSON, so that it compares equal with a stored one.
    order = json.loads(json.dumps({"graph": graph.content_hash, "recipe": asdict(recipe)}, default=str))
    if not overwrite and store.has_edit_set(out):
        made = store.read_edit_set(out)
        if order.items() <= made.origin.items():
            return made
    work = _work_folder(out, order, overwrite)

    def train(stage: str, facts: Graph, steps: int) -> LinkPredictor:
        if not (work / stage).exists():
            options: dict[str, Any] = {"model": recipe.model, "data": recipe.data, "seed": recipe.seed}
            options["trainer"] = recipe.trainer | {"max_steps": steps}
            # An interrupted `fit` leaves a run too, which must not pass for a finished one.
            kgflat.fit(facts, work / "training", device=device, overwrite=True, **options)
            (work / "training").rename(work / stage)
        model = kgflat.load(work / stage, device)
        if model.graph.content_hash != facts.content_hash:
            raise KGFlatError(
                f"the unfinished build in {out} chose other facts; set overwrite to start afresh"
            )
        return model

    random, facts = np.random.default_rng(recipe.seed), plans.pretraining_graph(graph, recipe)
    if recipe.task == "edit":
        scout_steps = math.ceil(_SCOUT_SHARE * recipe.steps)
        plan = plans.corrupt(facts, recipe, random, lambda pool: train("scout", pool, scout_steps))
    else:
        plan = plans.hold_out_entities(facts, recipe, random)
    base = train("base", plan.graph, recipe.steps)
    base.provenance[SAW_TEST_FACTS] = bool(recipe.all_splits and len(graph.test))
    chosen = selection.select(base, plan, recipe, random)
    origin = order | chosen.pop("findings") | {"base": base.fingerprint()}
    name = name or f"{recipe.task[0].upper()}-{graph.name}"
    edits = EditSet(
        name, recipe.task, plan.graph, **chosen, withheld=plan.withheld, rebuilt=True, origin=origin
    )
    if problems := edits.overlaps():
        raise KGFlatError(f"the edit set is unsound: {'; '.join(problems)}")
    if (work / "base" / runs.LOGS).exists():
        shutil.copytree(work / "base" / runs.LOGS, out / runs.LOGS, dirs_exist_ok=True)
    store.write_run(out, base, edits)
    shutil.rmtree(work)
    return edits


def _work_folder(out: Path, order: dict[str, Any], overwrite: bool) -> Path:
    """What was trained under another order is of no use, and takes `overwrite` to throw away."""
    work = out / _WORK
    record = work / "order.json"
    if not work.exists() or runs.is_run(out):
        runs.check_destination(out, overwrite)
    if record.exists() and json.loads(record.read_bytes()) != order:
        if not overwrite and any((work / stage).exists() for stage in ("scout", "base")):
            raise KGFlatError(
                f"{out} holds an unfinished build with other options; repeat those, or overwrite it"
            )
        shutil.rmtree(work)
    work.mkdir(parents=True, exist_ok=True)
    runs.replace_file(record, json.dumps(order).encode())
    return work
