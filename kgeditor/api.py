"""Building an editing benchmark, and training and testing an editor on it, from Python."""

import os
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
lazy from pytorch_lightning.utilities.seed import isolate_rng

from kgeditor import store
from kgeditor.building import Recipe, build_run
from kgeditor.methods import EditMethod
from kgeditor.methods.base import DEFAULT_METHOD
from kgeditor.scoring import Protocol, score_method
from kgflat.arguments import fit_arguments
from kgflat.errors import KGFlatError
from kgflat.graph import EditSet, GraphSource
from kgflat.graph.edits import Task
from kgflat.models import LinkPredictor
lazy from kgeditor.fitting import EditorFitCommand


def build(
    graph: GraphSource,
    out: str | os.PathLike[str],
    task: Task | None = None,
    *,
    max_steps: int | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    **options: Any,
) -> EditSet:
    """Make an edit set and its base model, and save both as a run in `out`. This is `kgeditor build`.

    Called again, it resumes an interrupted build and returns a finished one.

    Args:
        graph: E-FB15k237, E-WN18RR, A-FB15k237 or A-WN18RR; a folder in the published layout; or, with a
            `task`, anything that `kgflat.load_graph` takes.
        out: The folder of the new run.
        task: "edit" corrects wrong facts that the base model learned. "add" teaches it facts about entities
            that are in none of its training facts.
        max_steps: The base model's budget, 200 by default.
        device: By default a GPU, if there is one.
        overwrite: Replace a run, or an unfinished build with other options, that is in `out`.
        options: Those of `kgeditor.building.Recipe`, such as `seed`, `edits` and `model`.
    """
    if max_steps is not None:
        options["trainer"] = {**options.get("trainer", {}), "max_steps": max_steps}
    return build_run(graph, Path(out).expanduser(), Recipe(task, **options), device, overwrite)


def fit(
    run: str | os.PathLike[str],
    method: str | None = None,
    *,
    name: str | None = None,
    max_time: str | timedelta | None = None,
    max_steps: int | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    config: str | os.PathLike[str] | None = None,
    editor: Mapping[str, Any] = {},
    model: Mapping[str, Any] = {},
    data: Mapping[str, Any] = {},
    trainer: Mapping[str, Any] = {},
) -> EditMethod:
    """Train an editor on a run's edit set, save it in that run, and return it. This is `kgeditor fit`.

    Args:
        run: One that `build` made.
        method: Its key, by default "kgeditor", or its class path.
        name: To save it under. By default the method's key.
        max_steps: Of meta-training. With no limit of any kind, 600.
        overwrite: Replace an editor of that name.
        editor: The method's own settings. The other arguments are as in `kgflat.fit`, for meta-training.
    """
    started = time.monotonic()
    shortcuts = {
        "config": config,
        "run": run,
        "method": method,
        "name": name,
        "device": device,
        "seed_everything": seed,
        "trainer.max_time": max_time,
        "trainer.max_steps": max_steps,
    }
    args = fit_arguments(shortcuts, editor=editor, model=model, data=data, trainer=trainer)
    with isolate_rng():
        return EditorFitCommand(args + ["--overwrite"] * overwrite, started).run()


def test(
    run: str | os.PathLike[str],
    method: str = DEFAULT_METHOD,
    *,
    name: str | None = None,
    split: str = "test",
    limit: int | None = None,
    batch_size: int = 2,
    protocol: Protocol = "filtered",
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Succ@k, RK@k and the other figures of an editor that `fit` saved. This is `kgeditor test`.

    A figure is None where no query measures it. "inexact_ranks" counts the ranks that the search's node
    budget left open, each of which is taken as the worst that was still possible. The latest report of each
    split is kept beside the editor.

    Args:
        run: One that `build` made.
        method: Its key, or its class path.
        name: Under which it was saved, if not under that key. The built-in methods are found by that alone.
        split: The edits to make: "test", "valid" or "train".
        limit: Make only a random sample of this many edits, drawn with `seed`.
        batch_size: How many edits are made at once, from 1 to 64.
        protocol: "published" makes each edit in one direction only, and filters no rank.
    """
    folder = Path(run).expanduser()
    model, edit_set = store.open_benchmark(folder, device)
    if "." in method and not store.has_editor(folder, method):
        method = EditMethod.chosen(method).key
    name = name or method
    editor = store.read_editor(folder, name, model)
    if editor.provenance.get("edit_set") not in (None, edit_set.content_hash()):
        raise KGFlatError(
            f"the editor {name!r} was trained on another edit set than {run} now has; fit it again"
        )
    with model.frozen():
        report = score_method(
            editor,
            model,
            edit_set,
            split=split,
            limit=limit,
            batch_size=batch_size,
            protocol=protocol,
            seed=seed,
            progress=progress,
            cache=True,
        ) | {"name": name}
    store.write_report(folder, name, split, report)
    return report


vars(test)["__test__"] = False  # or pytest would collect it from any test module that imports it


def load_edit_set(run: str | os.PathLike[str]) -> EditSet:
    """The edit set that `build` saved in a run."""
    return store.read_edit_set(Path(run).expanduser())


def load_editor(run: str | os.PathLike[str], model: LinkPredictor, name: str = DEFAULT_METHOD) -> EditMethod:
    """An editor that `fit` saved in a run. It refuses any model but the one that it was trained for."""
    return store.read_editor(Path(run).expanduser(), name, model)
