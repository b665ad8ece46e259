"""Ten thousand edits, one after another, all measured after the last one and after a save and load.

python benchmarks/accumulation.py RUN          # any trained run, which is left as it is
"""

import argparse
import json
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import kgeditor
import kgflat
from kgeditor.nearby import Neighbourhood
from kgeditor.rewording import HELD_OUT_KIND, KINDS, reword
from kgflat.graph import SPLITS
from kgflat.graph.queries import AnswerIndex, among, distinct, examples_of, firsts, sample, without
from kgflat.ranking import RANK_CAP, best_answers, rank_examples

OUT = Path("runs/accumulation")
TARGETS = {
    "succ@1_tail": 0.99,
    "succ@1_head": 0.99,
    "unrelated_rk@3": 0.99,
    "same_entity_rk@3": 0.97,
    "same_relation_rk@3": 0.97,
    "other_answers_rk@3": 0.97,
    "reworded_succ@1": 0.80,
}
LIMITS = {"mrr_loss": 0.005, "ms_per_fact": 150, "ms_single_worst": 500, "slow_down": 0.25}
CHECKPOINTS = (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)
QUERIES = 2000  # for each figure of retention at the end, and a quarter of that on the way
SINGLES = 20  # the first and the last so many edits are made one by one
OPS = ("add", "remove", "replace")


def many_to_many(graph):
    """Relations whose heads and tails both have more than 1.5 partners on average."""
    facts = np.bincount(graph.train[:, 1], minlength=len(graph.relations))
    ends = (np.bincount(distinct(graph.train[:, [1, end]])[:, 0], minlength=len(facts)) for end in (0, 2))
    return np.all([facts > 1.5 * count for count in ends], axis=0)


def draw_edits(model, true, count, random):
    """Rows (op, head, relation, old or -1, new or -1), no fact twice, each of which the model fails.

    A new tail is another tail of the same relation, and is not first from either end. An old one is a
    training fact that is in the top ten from either end.
    """
    graph, facts = model.graph, random.permutation(distinct(model.graph.train))[: 2 * count]
    new = facts.copy()
    for relation in np.unique(facts[:, 1]):
        tails = np.unique(graph.train[graph.train[:, 1] == relation, 2])
        new[facts[:, 1] == relation, 2] = random.choice(tails, (facts[:, 1] == relation).sum())
    usable = firsts(new) & ~among(new, np.concatenate([graph.split(name) for name in SPLITS]))
    facts, new = facts[usable][: count * 11 // 10], new[usable][: count * 11 // 10]
    op = np.arange(len(facts)) % len(OPS)
    fails = np.ones(len(facts), dtype=bool)
    fails[op != 1] &= (ranks_of(model, examples_of(new[op != 1]), true, 1).reshape(2, -1) > 1).all(0)
    fails[op != 0] &= (ranks_of(model, examples_of(facts[op != 0]), true, 10).reshape(2, -1) <= 10).all(0)
    rows = np.column_stack(
        [op, facts[:, :2], np.where(op == 0, -1, facts[:, 2]), np.where(op == 1, -1, new[:, 2])]
    )
    return rows[fails][:count]


def facts_in(rows, column):
    rows = rows[rows[:, column] >= 0]
    return np.column_stack([rows[:, [1, 2, column]], np.zeros(len(rows), dtype=np.int64)])


def as_request(graph, row):
    op, head, relation, old, new = row
    ends = {"old": old, "new": new} if OPS[op] == "replace" else {"tail": max(old, new)}
    ends = {name: graph.entities[entity] for name, entity in (ends | {"head": head}).items()}
    return {"op": OPS[op], "relation": graph.relations[relation], **ends}


def ranks_of(model, rows, true, cap):
    return rank_examples(model, rows, true, cap).numpy()


def successes(model, rows, true):
    """`[directions, edits]`: the new answer is first, and the old one past rank ten."""
    success, true = np.ones((2, len(rows)), dtype=bool), revised(model, true, rows)
    success[:, rows[:, 4] >= 0] &= (
        ranks_of(model, examples_of(facts_in(rows, 4)), true, 1).reshape(2, -1) == 1
    )
    success[:, rows[:, 3] >= 0] &= (
        ranks_of(model, examples_of(facts_in(rows, 3)), true, 10).reshape(2, -1) > 10
    )
    return success


def revised(model, true, rows):
    """By what was asked for, and not by what the model says that it took."""
    return true.revised(len(model.graph.entities), facts_in(rows, 4), facts_in(rows, 3))


class Retention:
    """Of some examples, the share that stay in the filtered top 3, among those that were there."""

    def __init__(self, model, rows, true, limit):
        rows = sample(rows[rows[:, 0] >= 0], limit, seed=0)
        self.rows = rows[ranks_of(model, rows, true, 3) <= 3]

    def __call__(self, model, true):
        return float((ranks_of(model, self.rows, true, 3) <= 3).mean())


def point(model, rows, true, retention):
    """Once these edits have been made: Succ@1 of their new answers, and RK@3 on unrelated queries."""
    made, true = sample(rows[rows[:, 4] >= 0], QUERIES // 8, seed=0), revised(model, true, rows)
    success = float((ranks_of(model, examples_of(facts_in(made, 4)), true, 1) == 1).mean())
    return {"edits": len(rows), "succ@1": success, "rk@3": retention(model, true)}


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def slow_down(model, queries):
    """Edited and unedited in turn, by the best of three, for a batch and for single queries."""

    def both():
        batch = seconds(lambda: model.predict_batch(queries))
        return batch, seconds(lambda: [model.predict(*query) for query in queries[:100]])

    edited, unedited = [], []
    for _ in range(3):
        edited.append(both())
        with model.unedited():
            unedited.append(both())
    return (np.min(edited, axis=0) / np.min(unedited, axis=0) - 1).tolist()


def prepare(model, count):
    """The true answers, the edits, the queries that they touch, and the training examples that they leave."""
    graph = model.graph
    true = AnswerIndex(np.concatenate([graph.split(name) for name in SPLITS]), len(graph.entities))
    rows = draw_edits(model, true, count, np.random.default_rng(0))
    touched = examples_of(np.concatenate([facts_in(rows, 3), facts_in(rows, 4)]))[:, :3]
    return true, rows, touched, without(graph.train, facts_in(rows, 3))


def measure(run, count):
    model, random = kgflat.load(run), np.random.default_rng(1)
    graph, (true, rows, touched, kept) = model.graph, prepare(model, count)
    added, around, trained = examples_of(facts_in(rows, 4)), Neighbourhood(kept, touched), examples_of(kept)
    untouched = trained[~among(trained[:, :3], touched)]
    asked = sample(untouched, QUERIES, seed=1)[:, :3]
    pools = {
        "unrelated_rk@3": untouched,
        "prediction_rk@3": np.column_stack([asked, best_answers(model, asked, model.known, 1)]),
        "same_entity_rk@3": around.sharing_entity(added, random),
        "same_relation_rk@3": around.sharing_relation(added, random),
        "other_answers_rk@3": trained[among(trained[:, :3], touched)],
    }
    retention = {name: Retention(model, pool, true, QUERIES) for name, pool in pools.items()}
    on_the_way = Retention(model, untouched, true, QUERIES // 4)
    test = examples_of(without(graph.test, graph.train))
    test = sample(test[~among(test[:, :3], touched)], QUERIES, seed=0)
    ranks_before = ranks_of(model, test, true, RANK_CAP)

    result = {"graph": graph.name, "edits": len(rows), "uses_network": model.uses_network}
    result["many_to_many"] = float(many_to_many(graph)[rows[:, 2]].mean())
    started = time.perf_counter()
    editor = kgeditor.Editor(model)
    result["seconds_to_learn"] = time.perf_counter() - started
    singles, in_batches, curve, took = [], 0.0, [], []
    cuts = {*range(SINGLES + 1), *range(len(rows) - SINGLES, len(rows) + 1), *CHECKPOINTS}
    cuts = sorted(cut for cut in cuts if cut <= len(rows))
    for start, end in pairwise(cuts):
        requests, started = [as_request(graph, row) for row in rows[start:end]], time.perf_counter()
        took += [edit.took for edit in editor.apply(requests)]
        if end - start == 1:
            singles.append(1000 * (time.perf_counter() - started))
        else:
            in_batches += time.perf_counter() - started
        if end in CHECKPOINTS:
            curve.append(point(model, rows[:end], true, on_the_way))
    result |= {"rolled_back": took.count(False), "curve": curve}
    result |= {"ms_per_fact": 1000 * in_batches / (len(rows) - len(singles)), "ms_single_last": singles[-1]}
    result |= {"ms_single_median": float(np.median(singles)), "ms_single_worst": max(singles)}

    model.save(OUT / graph.name, overwrite=True)
    model = kgflat.load(OUT / graph.name)
    success, true = successes(model, rows, true), revised(model, true, rows)
    for direction, side in zip(("tail", "head"), success, strict=True):
        result[f"succ@1_{direction}"] = float(side.mean())
        result |= {
            f"{op}_{direction}": float(side[rows[:, 0] == index].mean()) for index, op in enumerate(OPS)
        }
    result |= {name: measure(model, true) for name, measure in retention.items()}
    result["queries"] = {name: len(measure.rows) for name, measure in retention.items()}

    chosen = sample(added, QUERIES, seed=0)
    found = reword(model, np.unique(chosen[:, 0]).tolist(), list(KINDS), random)
    chosen = chosen[np.isin(chosen[:, 0], list(found))]
    with model.reworded({entity: wording for entity, (_, wording) in found.items()}):
        first = ranks_of(model, chosen, true, 1) == 1
    kinds = np.array([found[entity][0] for entity in chosen[:, 0]])
    result["reworded_succ@1"], result["held_out_kind"] = float(first.mean()), HELD_OUT_KIND
    result["reworded"] = {
        kind: [float(first[kinds == kind].mean()), int((kinds == kind).sum())] for kind in set(kinds)
    }

    before, after = (
        np.mean((ranks <= RANK_CAP) / ranks)
        for ranks in (ranks_before, ranks_of(model, test, true, RANK_CAP))
    )
    result |= {"mrr_before": float(before), "mrr_loss": float(before - after)}
    facts = graph.facts("test")
    facts = [facts[index] for index in random.permutation(len(facts))[:250]]
    queries = [
        query for head, relation, tail in facts for query in ((head, relation, None), (None, relation, tail))
    ]
    result["slow_down"], result["slow_down_single"] = slow_down(model, queries)
    return result


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("--edits", type=int, default=CHECKPOINTS[-1])
    options = parser.parse_args()
    result = measure(options.run, options.edits)
    (OUT / f"{result['graph']}.json").write_text(json.dumps(result, indent=2))
    print(json.dumps(result, indent=2))
    missed = [name for name, least in TARGETS.items() if result[name] < least]
    missed += [name for name, most in LIMITS.items() if result[name] > most]
    raise SystemExit(f"short of the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
