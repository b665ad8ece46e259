"""Measures relation ranking and `suggest` on held-out facts, beside baselines that count training facts.

    python benchmarks/suggestions.py RUN [RUN ...] [--split test] [--pairs 300]

Relations: the filtered rank of a held-out fact's relation for (head, ?, tail), with ties counted against it.
Suggestions: the share of the first n that are facts of the split. For the test split, validation facts are
skipped. For the validation split, test facts count as wrong, so that tuning never sees them.

"frequency" ranks relations by their number of facts. "degrees" scores a fact by the head's facts of that
relation times the tail's, over the relation's: what a random graph with the same degrees would expect.
"""

import argparse
import json
import time

import numpy as np

import kgflat
from kgflat.graph.queries import among, sample, without

LENGTHS = (100, 1000)
SMOOTHING = 0.5  # of the relation's mean degree, added to each; chosen on validation facts
BASELINE_ENDS = 300  # the heads and tails of each relation, by degree, that the baseline combines


class Degrees:
    def __init__(self, graph):
        self.sizes = np.bincount(graph.train[:, 1], minlength=len(graph.relations))
        self.heads, self.tails = np.full(
            (2, len(graph.entities), len(graph.relations)), SMOOTHING * (self.sizes + 1) / len(graph.entities)
        )
        np.add.at(self.heads, (graph.train[:, 0], graph.train[:, 1]), 1)
        np.add.at(self.tails, (graph.train[:, 2], graph.train[:, 1]), 1)

    def score(self, facts):
        head, relation, tail, _ = facts.T
        return self.heads[head, relation] * self.tails[tail, relation] / (self.sizes[relation] + 1)

    def best(self, count, skipped):
        found = []
        for relation in range(len(self.sizes)):
            ends = (np.argsort(-end[:, relation])[:BASELINE_ENDS] for end in (self.heads, self.tails))
            facts = np.stack(np.meshgrid(next(ends), relation, next(ends), 0), axis=-1).reshape(-1, 4)
            facts, others = facts[facts[:, 0] != facts[:, 2]], skipped[skipped[:, 1] == relation]
            facts = facts[np.argsort(-self.score(facts))[: count + len(others)]]
            found.append(facts[~among(facts, others)][:count])
        facts = np.concatenate(found)
        return facts[np.argsort(-self.score(facts))[:count]]


def figures(ranks):
    reciprocal = 1 / np.array(ranks)
    error = reciprocal.std(ddof=1) / len(ranks) ** 0.5
    return {"mrr": reciprocal.mean(), "mrr_se": error, "hits@1": (reciprocal == 1).mean()}


def rank_relations(model, degrees, facts, true):
    graph, ranks = model.graph, {"model": [], "degrees": [], "frequency": []}
    rivals = facts[:, None].repeat(len(graph.relations), axis=1)  # [facts, relations, 4]
    rivals[..., 1] = np.arange(len(graph.relations))
    are_false = ~among(rivals.reshape(-1, 4), true).reshape(len(facts), -1)
    for (head, gold, tail, tick), others, is_false in zip(facts, rivals, are_false, strict=True):
        when = graph.timeline and graph.timeline.format(tick)
        found = model.predict_relations(
            graph.entities[head], graph.entities[tail], time=when, k=32, include_known=False
        )
        by_model = np.full(len(others), -np.inf)
        by_model[[graph.relation_index(each.relation) for each in found]] = [each.score for each in found]
        for name, scores in zip(ranks, (by_model, degrees.score(others), degrees.sizes), strict=True):
            ranks[name].append(1 + (scores[is_false] >= scores[gold]).sum())
    return {name: figures(values) for name, values in ranks.items()}


def check_suggestions(model, degrees, held_out, skipped):
    started = time.process_time()
    # Half of the facts that are found may be validation facts, which a test skips.
    suggested = model.graph.encode(each[:3] for each in model.suggest(3 * max(LENGTHS), progress=False))
    seconds = time.process_time() - started
    lists = {"model": suggested[~among(suggested, skipped)], "degrees": degrees.best(max(LENGTHS), skipped)}
    shares = {
        name: {f"precision@{n}": among(facts[:n], held_out).sum() / n for n in LENGTHS}
        for name, facts in lists.items()
    }
    return shares | {"held_out_facts": len(held_out), "cpu_seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--pairs", type=int, default=300, help="how many facts' relations to rank")
    options = parser.parse_args()
    for run in options.runs:
        model = kgflat.load(run)
        graph, degrees = model.graph, Degrees(model.graph)
        skipped = np.concatenate([graph.train, graph.valid]) if options.split == "test" else graph.train
        held_out = without(graph.split(options.split), skipped)
        pairs, true = sample(held_out, options.pairs, seed=0), np.concatenate([skipped, held_out])
        started = time.process_time()
        result = {"run": run, "pairs": len(pairs), "relations": rank_relations(model, degrees, pairs, true)}
        result["cpu_seconds_a_pair"] = (time.process_time() - started) / len(pairs)
        if graph.timeline is None:
            result["suggestions"] = check_suggestions(model, degrees, held_out, skipped)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
