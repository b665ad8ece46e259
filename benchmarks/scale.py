"""Time, memory and accuracy on synthetic graphs of 100,000 and 1,000,000 entities, and on one with a hub.

    python benchmarks/scale.py [TRIAL ...]

All trials take about 20 minutes on an idle machine. Finished ones are not repeated.
"""

import json
import os
import shutil
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from measure import KGFLAT, measure, run_chosen


class Trial(NamedTuple):
    entities: int
    minutes: int
    hub_answers: int = 0


TRIALS = {"100k": Trial(100_000, 5), "1m": Trial(1_000_000, 5), "hub": Trial(100_000, 2, hub_answers=120_000)}
FACTS_PER_ENTITY = 5
RANKED, TIMED = 300, 20  # queries
HUB = ("The Hub", "lists")


def write_graph(trial: Trial, path: Path) -> None:
    sizes = f"--entities={trial.entities}", f"--facts={FACTS_PER_ENTITY * trial.entities}"
    measure(sys.executable, Path(__file__).with_name("synthetic.py"), path, *sizes)
    with path.open("a") as file:
        for index in range(trial.hub_answers):
            print(*HUB, f"Member {index}", sep="\t", file=file)
            print(f"Member {index}", "follows", f"Member {index // 2}", sep="\t", file=file)


def ask(run: Path, ranks_file: Path, rank_cap: int, hub: bool) -> dict[str, float]:
    """Times top-10 queries, and ranks the validation sample by how often each entity answers the relation."""
    import numpy as np

    import kgflat
    from kgflat.graph.queries import AnswerIndex, encode_query, examples_of

    started = time.perf_counter()
    model = kgflat.load(run)
    load_seconds, graph = time.perf_counter() - started, model.graph
    rows = [json.loads(line) for line in ranks_file.read_text().splitlines()]
    queries = [
        {key: row[key] for key in ("head", "relation", "tail") if key != row["direction"]} for row in rows
    ]
    timed = queries[:: len(queries) // TIMED] + hub * [{"head": HUB[0], "relation": HUB[1]}]
    seconds, exact = [], []
    for query in timed:
        started = time.perf_counter()
        exact.append(model.predict(**query, k=10, include_known=False).exact)
        seconds.append(time.perf_counter() - started)

    true = AnswerIndex(np.concatenate([graph.train, graph.valid, graph.test]), len(graph.entities))
    examples, ranks = examples_of(graph.train), []
    for row, query in zip(rows, queries, strict=True):
        encoded = np.array([encode_query(graph, query)])
        counts = np.bincount(examples[examples[:, 1] == encoded[0, 1], 3], minlength=len(graph.entities))
        ranks.append(
            1 + (counts[~true.mask(encoded)[0]] >= counts[graph.entity_index(row[row["direction"]])]).sum()
        )
    return {
        "frequency_mrr": float(np.mean([(rank <= rank_cap) / rank for rank in ranks])),
        "load_seconds": load_seconds,
        "first_top_10_seconds": seconds[0],
        "median_top_10_seconds": statistics.median(seconds),
        "longest_top_10_seconds": max(seconds),
        "exact_top_10_share": statistics.mean(exact),
    }


def run_trial(trial: Trial, folder: Path) -> dict[str, Any]:
    graph, run, ranks, cache = (folder / name for name in ("graph.tsv", "run", "ranks.jsonl", "cache"))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.environ["KGFLAT_CACHE"] = str(cache)
    write_graph(trial, graph)
    fit = KGFLAT, "fit", "--data.graph", graph, "--out", run, "--overwrite"
    commands = {name: measure(*fit, "--trainer.max_steps=1") for name in ("one_step", "one_step_cached")}
    shutil.rmtree(cache)
    commands["fit"] = measure(*fit, f"--trainer.max_time=00:00:{trial.minutes:02}:00")
    commands["validate"] = measure(
        KGFLAT, "validate", "--run", run, "--limit", RANKED, "--ranks", ranks, "--json"
    )
    report = json.loads(commands["validate"].output)
    # In a process of its own, since a command's peak memory would start from this one's.
    with ProcessPoolExecutor(1) as process:
        asked = process.submit(ask, run, ranks, report["rank_cap"], bool(trial.hub_answers)).result()
    return {
        **{f"{name}_seconds": command.seconds for name, command in commands.items()},
        **{f"{name}_gigabytes": command.peak_gigabytes for name, command in commands.items()},
        "first_step_seconds": commands["fit"].first_step_seconds,
        "kept": commands["fit"].output.strip(),
        **{key: report[key] for key in ("mrr", "mrr_se", "inexact_queries")},
        **asked,
    }


def main() -> None:
    run_chosen(__doc__, TRIALS, "runs/scale", run_trial)


if __name__ == "__main__":
    main()
