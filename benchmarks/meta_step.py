"""Times a step of meta-training with and without the cache, and compares their losses.

python benchmarks/meta_step.py RUN   # one that `kgeditor build` made
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from kgeditor import store
from kgeditor.hypernetwork.data import EditData
from kgeditor.hypernetwork.module import MetaTraining
from kgeditor.methods.kgeditor import KGEditor
from kgflat.training.budget import Budget

STEPS, WARM_UP, REQUIRED = 20, 3, 10


def train(model, edit_set, cache):
    """The seconds of a whole step, from drawing its batch to the optimiser's update; and the losses."""
    data = EditData(edits=200, locality=200, cache=cache)
    data.prepare(model, edit_set, seed=0, progress=False)
    torch.manual_seed(0)
    module = MetaTraining()
    module.prepare(KGEditor(model), model, data, Budget())
    optimizer, lessons = module.configure_optimizers()["optimizer"], iter(data.train_dataloader())
    seconds, losses = [], []
    for _ in range(WARM_UP + STEPS):
        started = time.perf_counter()
        loss = sum(module.losses(next(lessons)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
        losses.append(loss.item())
    return np.mean(seconds[WARM_UP:]), np.array(losses)


def main():
    model, edit_set = store.open_benchmark(Path(sys.argv[1]), "cpu")
    (cached, losses), (uncached, others) = (train(model, edit_set, cache) for cache in (True, False))
    print(f"{1000 * cached:.0f} ms cached, {1000 * uncached:.0f} ms not: {uncached / cached:.1f} times")
    print(f"mean loss {losses.mean():.5f} and {others.mean():.5f}, within {abs(losses - others).max():.1e}")
    raise SystemExit(int(uncached < REQUIRED * cached))


if __name__ == "__main__":
    main()
