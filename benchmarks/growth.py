"""Times each job on a synthetic graph of a usual size and on one ten times as large.

    python benchmarks/growth.py

A query scores every entity, so a job may grow with the graph, but no faster. The last column instead gives
the small graph ten times the queries or edits. Only on the large one does search have a node budget.
"""

import csv
import shutil
from functools import partial

from measure import KGFLAT, chosen, measure, print_header, print_row, timed
from synthetic import write_graph
from workloads import network_on, new_facts, sampled_queries

import kgeditor
import kgflat

SIZES, FACTS_PER_ENTITY = ("15000", "150000"), 8
SEED = 1  # no default was tuned on this one
QUERIES, EDITS, SUGGESTING_QUERIES = 500, 200, 500


def by_python(file, run, times):
    loading, graph = timed(partial(kgflat.load_graph, file))
    opening, model = timed(partial(kgflat.load, run, "cpu"))
    queries, seconds = (
        sampled_queries(graph, times * QUERIES),
        {"Load the graph": loading, "Load the run": opening},
    )
    seconds["Save the run"], _ = timed(partial(model.save, run.with_name("copy"), overwrite=True))
    seconds["Predict"], _ = timed(partial(model.predict_batch, queries))
    seconds["Suggest"], _ = timed(
        partial(model.suggest, max_queries=times * SUGGESTING_QUERIES, progress=False)
    )
    seconds["The first editor"], editor = timed(partial(kgeditor.Editor, model))
    seconds["Edit"], _ = timed(partial(editor.apply, new_facts(graph, times * EDITS)))
    seconds["Add an entity"], _ = timed(partial(editor.add_entity, "Newcomer"))
    seconds["Predict, network on"], _ = timed(
        partial(network_on(kgflat.load(run, "cpu")).predict_batch, queries)
    )
    return seconds


def by_command(file, run, times):
    graph, (asked, edits, answers) = kgflat.load_graph(file), (run.with_name(f"{name}.csv") for name in "qea")
    with asked.open("w", newline="") as rows:
        csv.writer(rows).writerows([("head", "relation", "tail"), *sampled_queries(graph, times * QUERIES)])
    with edits.open("w", newline="") as rows:
        facts = (("add", each.head, each.relation, each.tail) for each in new_facts(graph, times * EDITS))
        csv.writer(rows).writerows([("op", "head", "relation", "tail"), *facts])
    shutil.rmtree(copy := run.with_name("copy"), ignore_errors=True)
    shutil.copytree(run, copy)
    commands = {
        "`kgflat inspect`": (KGFLAT, "inspect", file),
        "`kgflat predict`": (KGFLAT, "predict", "--run", run, "--queries", asked, "--out", answers),
        "`kgflat suggest`": (KGFLAT, "suggest", "--run", run, "--max-queries", times * SUGGESTING_QUERIES),
        "`kgeditor edit`": (KGFLAT.with_name("kgeditor"), "edit", "--run", copy, "--file", edits),
    }
    return {name: measure(*command).seconds for name, command in commands.items()}


def main():
    sizes, folder = chosen(__doc__, SIZES, "runs/growth")
    columns = {}
    for size, times in [*((size, 1) for size in sizes), (sizes[0], 10)]:
        file, run = folder / f"{size}.tsv", folder / size
        if not run.exists():
            write_graph(int(size), FACTS_PER_ENTITY * int(size), SEED, file)
            options = "--trainer.max_steps=20", "--model.reader_steps=150", "--data.validation_queries=0"
            measure(KGFLAT, "fit", "--data.graph", file, "--out", run, "--device=cpu", *options)
            model = kgflat.load(run, "cpu")
            model.trust.zero_()  # as validation leaves most runs
            model.save(run, overwrite=True)
        title = f"{int(size):,} entities" + ", ten times the job" * (times > 1)
        if not columns:
            by_python(file, run, times)  # warms the process up
        columns[title] = by_python(file, run, times) | by_command(file, run, times)
    print_header("Seconds", *columns)
    for job in columns[title]:
        print_row(job, *(seconds[job] for seconds in columns.values()))


if __name__ == "__main__":
    main()
