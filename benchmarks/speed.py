"""Times kgflat beside the stock recipe on WN18RR, one after the other, from the same backbone.

    python benchmarks/accuracy.py wn18rr && python benchmarks/speed.py

Ranking is timed on a trained run, because training changes how much exact search can prune.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

from measure import KGFLAT, measure

GRAPH = "WN18RR"
QUERIES = 1500
STEPS = 150
RANK_FROM_PYTHON = f"""
import sys, time, kgflat
model = kgflat.load(sys.argv[1], "cpu")
model.trust.clamp_(min=0.5)  # the network runs even where validation left it out
started = time.perf_counter()
kgflat.evaluate(model, limit={QUERIES})
print({QUERIES} / (time.perf_counter() - started))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", default="runs/accuracy/wn18rr", help="a trained run on WN18RR")
    run = parser.parse_args().run

    script = Path(__file__).with_name("stock.py")
    stock_run = measure(sys.executable, script, GRAPH, "--train-seconds", 30, "--queries", 24)
    stock = json.loads(stock_run.output)
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--trainer.max_steps={STEPS}", f"--trainer.val_check_interval={STEPS}"]
        options += ["--model.reader_steps=30", "--model.embedding_steps=30", "--data.validation_queries=200"]
        command = [KGFLAT, "fit", "--data.graph", GRAPH, "--out", folder, "--device=cpu"]
        fit = measure(*command, *options)
        with next(Path(folder).rglob("metrics.csv")).open() as log:
            *_, rate = filter(None, (row["train/examples_per_second"] for row in csv.DictReader(log)))
        options = ["--model.evidence=false", "--trainer.max_steps=1", "--data.validation_queries=0"]
        alone = measure(*command, *options, "--overwrite")
    python = measure(sys.executable, "-c", RANK_FROM_PYTHON, run)
    test = measure(KGFLAT, "test", "--run", run, "--limit", QUERIES, "--device=cpu")

    peak = max(fit.peak_gigabytes, test.peak_gigabytes)
    stock_start = stock["first_step_at"] - stock_run.started
    rows = [
        (
            "Queries a second, Python, with the network",
            stock["queries_per_second"],
            float(python.output),
            "40 times",
        ),
        (
            "Queries a second, whole command, as the run was kept",
            stock["queries_per_second"],
            QUERIES / test.seconds,
            "",
        ),
        ("Training examples a second", stock["examples_per_second"], float(rate), "4 times"),
        ("Seconds to the first step, which is the evidence's", stock_start, fit.first_step_seconds, "15"),
        ("Seconds to the network's first step, evidence off", stock_start, alone.first_step_seconds, "15"),
        ("Peak memory, GB", stock_run.peak_gigabytes, peak, "4"),
    ]
    print("| | Stock | kgflat | Ratio | Required |\n|---|---|---|---|---|")
    for name, theirs, ours, required in rows:
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} | {required} |")


if __name__ == "__main__":
    main()
