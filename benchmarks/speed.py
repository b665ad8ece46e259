"""Times kgflat against its targets, each beside the stock recipe where that has a counterpart.

    python benchmarks/accuracy.py wn18rr fb15k-237 icews14 && python benchmarks/speed.py [PART ...]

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
from workloads import network_on, new_facts, sampled_queries

import kgeditor
import kgflat
from kgflat import matmul
from kgflat.graph.queries import Examples, examples_of

GRAPHS = ("WN18RR", "FB15k-237", "ICEWS14")
STOCK_QUERIES, RANKED, SINGLE_QUERIES, EDITS, STEPS = 24, 2000, 100, 500, 150


def stock(graph, train_seconds, queries):
    script = Path(__file__).with_name("stock.py")
    run = measure(sys.executable, script, graph, "--train-seconds", train_seconds, "--queries", queries)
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
    print_header(
        *(
            "Queries ranked a second; required: 100 times",
            "Stock",
            "`kgflat test`",
            "Times",
            "`evaluate`",
            "Times",
        ),
        *("Network on", "Times", "Its share of the fp32 rate"),
    )
    for graph in GRAPHS:
        run, theirs = runs / graph.lower(), stock(graph, 10, STOCK_QUERIES)[1]["queries_per_second"]
        command = measure(KGFLAT, "test", "--run", run, "--device=cpu", "--json")
        model = kgflat.load(run, "cpu")
        rank = partial(kgflat.evaluate, model, progress=False)
        rates = [
            json.loads(command.output)["queries"] / command.seconds,
            RANKED / timed(partial(rank, limit=RANKED))[0],
        ]
        network_on(model)
        rates.append(RANKED / timed(partial(rank, limit=RANKED))[0])
        share = gigaflops_in(partial(rank, limit=512)) / 512 * rates[-1] / peak_gigaflops("fp32")
        print_row(graph, theirs, *(cell for rate in rates for cell in (rate, rate / theirs)), f"{share:.0%}")
    print(f"\nGFLOPS: {peak_gigaflops('fp32'):.0f} in fp32, {peak_gigaflops('bf16'):.0f} in bf16")


def training(runs):
    stock_run, theirs = stock("WN18RR", 30, 1)
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--trainer.max_steps={STEPS}", f"--trainer.val_check_interval={STEPS}"]
        options += ["--model.reader_steps=30", "--model.embedding_steps=30", "--data.validation_queries=200"]
        command = [KGFLAT, "fit", "--data.graph", "WN18RR", "--out", folder, "--device=cpu", "--overwrite"]

        def fit(precision):
            return measure(*command, *options, f"--trainer.precision={precision}"), training_rate(
                Path(folder)
            )

        (usual, bf16_rate), (_, fp32_rate) = fit("bf16-mixed"), fit("32-true")
        alone = measure(
            *command, "--model.evidence=false", "--trainer.max_steps=1", "--data.validation_queries=0"
        )
    model = kgflat.load(runs / "wn18rr", "cpu").train()
    examples, random = Examples.group(examples_of(model.graph.train), 32), np.random.default_rng(0)
    batches = [examples.take(random.integers(len(examples.queries), size=16)) for _ in range(20)]
    work = gigaflops_in(
        lambda: [model.log_probs(batch, hide_answers=True).sum().backward() for batch in batches]
    )
    work /= sum(map(len, batches))

    print_header("Training on WN18RR", "Stock", "kgflat", "Times", "Share of the rate", "Required")
    stock_rate, stock_start = theirs["examples_per_second"], theirs["first_step_at"] - stock_run.started
    for precision, rate in {"bf16": bf16_rate, "fp32": fp32_rate}.items():
        share = f"{work * rate / peak_gigaflops(precision):.0%}"
        print_row(f"Examples a second, {precision}", stock_rate, rate, rate / stock_rate, share, "8 times")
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
            edit = (
                1000 * timed(partial(kgeditor.Editor(model).apply, new_facts(model.graph, EDITS)))[0] / EDITS
            )
            print_row(graph + ", network on" * switched_on, statistics.median(times), max(times), edit)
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
