"""Training and loading from Python."""

import gc
import os
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import torch
lazy from pytorch_lightning.utilities.seed import isolate_rng

from kgflat.arguments import fit_arguments
from kgflat.graph import GraphSource
from kgflat.models import LinkPredictor
from kgflat.models.devices import choose_device
lazy from kgflat.training import FitCommand


def fit(
    graph: GraphSource,
    out: str | os.PathLike[str],
    *,
    max_time: str | timedelta | None = None,
    max_steps: int | None = None,
    max_epochs: int | None = None,
    backbone: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    resume: bool = False,
    init: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    model: Mapping[str, Any] = {},
    data: Mapping[str, Any] = {},
    trainer: Mapping[str, Any] = {},
) -> LinkPredictor:
    """Train a model, save it as a run in `out`, and return it. This is `kgflat fit`.

    Args:
        graph: Anything that `load_graph` takes.
        out: The folder of the new run.
        max_time: "DD:HH:MM:SS", for the whole call. With no limit of any kind, ten minutes.
        max_steps: Of the network. Training ends at whichever limit comes first.
        max_epochs: Passes of the network over the training queries.
        backbone: A pretrained model's name on huggingface.co, or its folder. By default t5-small.
        seed: Of every random choice; by default 0. The caller's own generators are left as they were.
        device: By default a GPU, if there is one.
        overwrite: Replace a run that is in `out`.
        resume: Continue this same call from its last checkpoint, or start afresh if there is none.
        init: A run on an earlier state of the graph, whose model to start from.
        config: A YAML file of options, which the other arguments override.
        model: `--model.*` options, such as `{"evidence": False}` or `{"predictor": "masked"}`. `data` and
            `trainer` are alike. Values are as in a YAML file, so a logger is given by `class_path`.

    Returns:
        The model that validation found best, as `load` opens it.
    """
    started = time.monotonic()
    shortcuts = {
        "config": config,
        "out": out,
        "init": init,
        "seed_everything": seed,
        "device": device,
        "model.backbone": backbone,
        "trainer.max_time": max_time,
        "trainer.max_steps": max_steps,
        "trainer.max_epochs": max_epochs,
    }
    args = fit_arguments(shortcuts, model=model, data=data, trainer=trainer)
    with isolate_rng():  # the run's seed must not become the caller's
        FitCommand(args + ["--overwrite"] * overwrite + ["--resume"] * resume, started).run(graph)
    gc.collect()  # the trainer's cycles hold the first copy of the model, which may take gigabytes
    return load(out, device)


def load(run: str | os.PathLike[str], device: str | torch.device | None = None) -> LinkPredictor:
    """Open a run, with any edits that it holds. It needs nothing outside its folder.

    Args:
        run: A folder that `fit` or a model's `save` wrote.
        device: By default a GPU, if there is one.
    """
    place = choose_device(device)
    if place == torch.device("cuda") and "LOCAL_RANK" in os.environ:  # each process of a launch takes its own
        place = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return LinkPredictor.load(run).to(place)
