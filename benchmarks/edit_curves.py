"""Plots success and retention against the number of edits: slots, the hypernetwork alone, fine-tuning.

    python benchmarks/edit_curves.py RUN [RUN ...]   # after accumulation.py on the same runs

The hypernetwork is trained on other edits of the same model, and then gets the same additions as the slots.
Its units for all of them stand in one FFN, since it has no other way to keep an edit. Fine-tuning goes on
from the weights that the last batch left, and is so slow that it stops early and runs only on the first RUN.
Neither makes removals.
"""

import json
import sys
from functools import partial
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
from accumulation import CHECKPOINTS, OUT, QUERIES, Retention, draw_edits, facts_in, point, prepare

import kgeditor
import kgflat
from kgeditor import store
from kgeditor.methods.finetune import FineTune
from kgflat.graph import EditSet
from kgflat.graph.edits import as_edits
from kgflat.graph.queries import among, examples_of, sample

AT_ONCE = 64
FINE_TUNED = 300


def trained_hypernetwork(model, true, locality, excluded):
    edits = examples_of(facts_in(draw_edits(model, true, 900, np.random.default_rng(1)), 4))
    edits, run = as_edits(edits[~among(edits[:, :3], excluded)]), OUT / f"{model.graph.name}-hypernetwork"
    locality = sample(locality[~among(locality[:, :3], excluded)], 500, seed=1)
    held_out = np.column_stack([excluded, excluded[:, 0]])  # as test queries, they are kept out of training
    parts = (edits, edits[:0], edits[:0], locality, held_out, held_out[:0])
    store.write_run(
        run, model, EditSet("curve", "add", model.graph, *parts, True, {"base": model.fingerprint()})
    )
    return kgeditor.fit(run, overwrite=True, editor={"other_cases": False})  # no name is reworded here


def hypernetwork(model, true, untouched, excluded):
    editor = trained_hypernetwork(model, true, untouched, excluded)

    def add(edits):
        earlier = model.ffn
        with editor.applied(model, edits, both_directions=False):
            made = model.ffn
        model.change = made if earlier is None else earlier.joined(made)

    return add


def fine_tuning(model, *_):
    return partial(FineTune(model).change, model)


def curve_of(method, model, most):
    true, rows, touched, kept = prepare(model, CHECKPOINTS[-1])
    untouched = examples_of(kept)[~among(examples_of(kept)[:, :3], touched)]
    retention = Retention(model, untouched, true, QUERIES // 4)
    add, curve = method(model, true, untouched, np.concatenate([touched, retention.rows[:, :3]])), []
    for start, end in pairwise([0, *(count for count in CHECKPOINTS if count <= most)]):
        facts = facts_in(rows[start:end], 4)
        for first in range(0, len(facts), AT_ONCE):
            add(as_edits(examples_of(facts[first : first + AT_ONCE])))
        curve.append(point(model, rows[:end], true, retention))
        print(curve[-1], flush=True)
    return curve


def main():
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.2), sharey=True, layout="constrained")
    for run, style in zip(sys.argv[1:], ("o-", "x--", "s:"), strict=False):
        name = kgflat.load_graph(run).name
        curves = {"slots": json.loads((OUT / f"{name}.json").read_text())["curve"]}
        methods = [(hypernetwork, CHECKPOINTS[-1]), (fine_tuning, FINE_TUNED)]
        for method, most in methods if run == sys.argv[1] else methods[:1]:
            title = method.__name__.replace("_", "-")
            if not (path := OUT / f"{name}-{title}.json").exists():
                path.write_text(json.dumps(curve_of(method, kgflat.load(run).requires_grad_(False), most)))
            curves[title] = json.loads(path.read_text())
        for (method, curve), colour in zip(
            curves.items(), ("tab:blue", "tab:orange", "tab:green"), strict=False
        ):
            for axis, key in zip(axes, ("succ@1", "rk@3"), strict=True):
                points = [(each["edits"], each[key]) for each in curve]
                axis.semilogx(
                    *zip(*points, strict=True), style, color=colour, markersize=5, label=f"{method}, {name}"
                )
    for axis, title in zip(axes, ("Succ@1 of all edits so far", "RK@3 on unrelated queries"), strict=True):
        axis.set(title=title, xlabel="Edits", ylim=(-0.03, 1.03))
        axis.grid(alpha=0.3)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right", frameon=False, fontsize="small")
    figure.savefig("docs/edit-curves.png", dpi=110)


if __name__ == "__main__":
    main()
