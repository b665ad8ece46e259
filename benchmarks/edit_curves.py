"""Plots success and retention against the number of edits: the slots, beside the hypernetwork alone.

    python benchmarks/edit_curves.py RUN [RUN ...]   # after accumulation.py on the same runs

The hypernetwork is trained on other edits of the same model, and then gets the same additions as the slots.
Its units for all of them stand in one FFN, since it has no other way to keep an edit. It makes no removals.
"""

import json
import sys

import matplotlib.pyplot as plt
import numpy as np
import torch
from accumulation import CHECKPOINTS, OUT, QUERIES, Retention, draw_edits, facts_in, point, prepare

import kgeditor
import kgflat
from kgeditor import store
from kgflat.graph import EditSet
from kgflat.graph.edits import as_edits
from kgflat.graph.queries import among, examples_of, sample

AT_ONCE = 64


def trained_hypernetwork(model, true, locality, excluded):
    edits = examples_of(facts_in(draw_edits(model, true, 900, np.random.default_rng(1)), 4))
    edits, run = as_edits(edits[~among(edits[:, :3], excluded)]), OUT / f"{model.graph.name}-hypernetwork"
    locality = sample(locality[~among(locality[:, :3], excluded)], 500, seed=1)
    held_out = np.column_stack([excluded, excluded[:, 0]])  # as test queries, they are kept out of training
    parts = (edits, edits[:0], edits[:0], locality, held_out, held_out[:0])
    store.write_run(
        run, model, EditSet("curve", "add", model.graph, *parts, True, {"base": model.fingerprint()})
    )
    return kgeditor.fit(run, overwrite=True)


def hypernetwork_curve(model):
    true, rows, touched, kept = prepare(model, CHECKPOINTS[-1])
    untouched = examples_of(kept)[~among(examples_of(kept)[:, :3], touched)]
    retention = Retention(model, untouched, true, QUERIES // 4)
    editor = trained_hypernetwork(model, true, untouched, np.concatenate([touched, retention.rows[:, :3]]))
    parts, curve = [], []
    for start, end in zip((0, *CHECKPOINTS), CHECKPOINTS, strict=False):
        edits, model.change = as_edits(examples_of(facts_in(rows[start:end], 4), ["tail"])), None
        for first in range(0, len(edits), AT_ONCE):
            with editor.applied(model, edits[first : first + AT_ONCE]):
                parts.append(model.ffn)
        units = {
            name: torch.cat([getattr(part, name) for part in parts]) for name in ("keys", "bias", "values")
        }
        model.change = parts[0]._replace(**units)
        curve.append(point(model, rows[:end], true, retention))
        print(curve[-1], flush=True)
    return curve


def main():
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
    for run, style in zip(sys.argv[1:], ("o-", "x--", "s:"), strict=False):
        name = kgflat.load_graph(run).name
        if not (path := OUT / f"{name}-hypernetwork.json").exists():
            path.write_text(json.dumps(hypernetwork_curve(kgflat.load(run))))
        curves = {
            "slots": json.loads((OUT / f"{name}.json").read_text())["curve"],
            "hypernetwork": json.loads(path.read_text()),
        }
        for (method, curve), colour in zip(curves.items(), ("tab:blue", "tab:orange"), strict=True):
            for axis, key in zip(axes, ("succ@1", "rk@3"), strict=True):
                points = [(each["edits"], each[key]) for each in curve]
                axis.semilogx(
                    *zip(*points, strict=True), style, color=colour, markersize=5, label=f"{method}, {name}"
                )
    for axis, title in zip(axes, ("Succ@1 of all edits so far", "RK@3 on unrelated queries"), strict=True):
        axis.set(title=title, xlabel="Edits", ylim=(-0.03, 1.03))
        axis.grid(alpha=0.3)
    axes[0].legend(loc="lower left", frameon=False)
    figure.savefig("docs/edit-curves.png", dpi=110)


if __name__ == "__main__":
    main()
