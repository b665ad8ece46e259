"""Times kgflat against its targets, each beside the stock recipe where that has a counterpart.

    python benchmarks/accuracy.py wn18rr fb15k-237 icews14 fb15k-237-network
    python benchmarks/speed.py [PART ...]

It needs trained runs, because training changes how much exact search can prune. All parts take about ten
minutes on an idle machine.
"""

import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import KGFLAT, chosen, measure, print_header, print_row, timed, training_rate
from torch.utils.flop_counter import FlopCounterMode
from workloads import network_on, new_facts, sampled_queries, usable_precisions

import kgeditor
import kgflat
from kgflat import matmul
from kgflat.graph.queries import Examples, examples_of

GRAPHS = ("WN18RR", "FB15k-237", "ICEWS14")
MIXED = {"fp32": "32-true", "bf16": "bf16-mixed"}
STOCK_QUERIES, RANKED, SINGLE_QUERIES, EDITS, STEPS = 24, 2000, 100, 500, 150


def stock(graph, train_seconds, queries, *options):
    script = Path(__file__).with_name("stock.py")
    run = measure(
        sys.executable, script, graph, "--train-seconds", train_seconds, "--queries", queries, *options
    )
    return run, json.loads(run.output)


def peak_gigaflops(precision):
    """Of the largest product in a T5 layer, by the fastest routine that we know."""
    layer, inputs = matmul.Linear(512, 2048), torch.randn(1024, 512)
    inputs = inputs.bfloat16() if precision == "bf16" else inputs
    with torch.no_grad(), matmul.packing(layer, precision):
        seconds = min(timed(partial(layer, inputs))[0] for _ in range(100))
    return 2 * len(inputs) * layer.weight.numel() / seconds / 1e9


def gigaflops_in(work):
    """Of its matrix products."""

    def of_onednn(inputs, *_, out_shape, **__):
        return 2 * inputs[1] * out_shape.numel()

    with FlopCounterMode(
        display=False, custom_mapping={torch.ops.mkldnn._linear_pointwise: of_onednn}
    ) as counter:
        work()
    return counter.get_total_flops() / 1e9


def ranking(runs):
    titles = "Stock", "Network on", "Times", "Share of the rate", "As kept", "By command"
    print_header("Queries ranked a second; required: 100 times", *titles)
    theirs = {graph: stock(graph, 10, STOCK_QUERIES)[1]["queries_per_second"] for graph in GRAPHS}
    for name, graph in [*((graph.lower(), graph) for graph in GRAPHS), ("fb15k-237-network", "FB15k-237")]:
        model = kgflat.load(runs / name, "cpu")
        rank, as_kept = partial(kgflat.evaluate, model, progress=False), ["", ""]
        if not model.uses_network:
            command = measure(KGFLAT, "test", "--run", runs / name, "--device=cpu", "--json")
            as_kept[0] = RANKED / timed(partial(rank, limit=RANKED))[0]
            as_kept[1] = json.loads(command.output)["queries"] / command.seconds
        network_on(model)
        rate = RANKED / timed(partial(rank, limit=RANKED))[0]
        share = gigaflops_in(partial(rank, limit=512)) / 512 * rate / peak_gigaflops("fp32")
        print_row(name, theirs[graph], rate, rate / theirs[graph], f"{share:.0%}", *as_kept)
    print("\nGFLOPS:", {precision: round(peak_gigaflops(precision)) for precision in usable_precisions()})


def training(runs):
    precisions = [precision for precision in usable_precisions() if precision in MIXED]
    theirs = {
        precision: stock("WN18RR", 30, 1, *["--bf16"] * (precision == "bf16")) for precision in precisions
    }
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--trainer.max_steps={STEPS}", f"--trainer.val_check_interval={STEPS}"]
        options += ["--model.reader_steps=30", "--model.embedding_steps=30", "--data.validation_queries=200"]
        command = [KGFLAT, "fit", "--data.graph", "WN18RR", "--out", folder, "--device=cpu", "--overwrite"]
        rates = {}
        for precision in precisions:  # the last is the default
            usual = measure(*command, *options, f"--trainer.precision={MIXED[precision]}")
            rates[precision] = training_rate(Path(folder))
        options = ["--model.evidence=false", "--trainer.max_steps=1", "--data.validation_queries=0"]
        alone = measure(*command, *options)
    model = kgflat.load(runs / "wn18rr", "cpu").train()
    examples, random = Examples.group(examples_of(model.graph.train), 32), np.random.default_rng(0)
    batches = [examples.take(random.integers(len(examples.queries), size=16)) for _ in range(20)]
    work = gigaflops_in(
        lambda: [model.log_probs(batch, hide_answers=True).sum().backward() for batch in batches]
    )
    work /= sum(map(len, batches))

    print_header("Training on WN18RR", "Stock", "kgflat", "Times", "Share of the rate", "Required")
    for precision, rate in rates.items():
        stock_rate, share = (
            theirs[precision][1]["examples_per_second"],
            work * rate / peak_gigaflops(precision),
        )
        print_row(
            f"Examples a second, {precision}", stock_rate, rate, rate / stock_rate, f"{share:.0%}", "8 times"
        )
    stock_run, report = theirs["fp32"]
    stock_start = report["first_step_at"] - stock_run.started
    print_row("Seconds to the first step, the evidence's", stock_start, usual.first_step_seconds, "", "", 15)
    print_row("Seconds to the first step, evidence off", stock_start, alone.first_step_seconds, "", "", 15)
    print_row("Peak memory in GB", stock_run.peak_gigabytes, usual.peak_gigabytes, "", "", 4)


def latency(runs):
    print_header("Milliseconds", "Top-10: median", "Slowest", "An edit in a batch")
    for graph in GRAPHS:
        for switched_on in (False, True):
            model = kgflat.load(runs / graph.lower(), "cpu")
            if switched_on:
                network_on(model)
            ask = partial(model.predict_batch, include_known=False)
            first, *queries = sampled_queries(model.graph, 1 + SINGLE_QUERIES)
            ask([first])
            times = [1000 * timed(partial(ask, [query]))[0] for query in queries]
            seconds, edits = timed(partial(kgeditor.Editor(model).apply, new_facts(model.graph, EDITS)))
            assert all(edit.took for edit in edits)
            print_row(
                graph + ", network on" * switched_on,
                statistics.median(times),
                max(times),
                1000 * seconds / EDITS,
            )
    print_row("Required", 100, "", 50)


def commands(runs):
    with tempfile.TemporaryDirectory() as folder:
        model = network_on(kgflat.load(runs / "wn18rr", "cpu"))
        model.save(folder)
        head, relation, _ = model.graph.facts("test")[0]
        ask = "predict", "--head", head, "--relation", relation, "--device=cpu", "--run"
        targets = {
            "`kgflat --help`": (["--help"], 1),
            "`kgflat inspect FB15k-237`": (["inspect", "FB15k-237"], 3),
            "`kgflat predict` on WN18RR": ([*ask, runs / "wn18rr"], 6),
            "The same, network on": ([*ask, folder], 6),
        }
        print_header("Seconds, the median of three", "kgflat", "Required")
        for name, (arguments, required) in targets.items():
            print_row(
                name, statistics.median(measure(KGFLAT, *arguments).seconds for _ in range(3)), required
            )


def main():
    parts = {part.__name__: part for part in (ranking, training, latency, commands)}
    names, runs = chosen(__doc__, parts, "runs/accuracy")
    for name in names:
        parts[name](runs)


if __name__ == "__main__":
    main()
