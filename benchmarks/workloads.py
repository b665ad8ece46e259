"""Seeded inputs that several benchmarks time."""

import numpy as np

from kgeditor import Edit


def network_on(model):
    """Make a run use its network, even where validation left that out."""
    model.trust.clamp_(min=0.5)
    return model


def sampled_facts(graph, count):
    facts = graph.facts("test")
    return [facts[index] for index in np.random.default_rng(0).permutation(len(facts))[:count]]


def sampled_queries(graph, count):
    """Of test facts, asking for the tail and the head by turns."""
    return [
        (None, relation, tail, *time) if index % 2 else (head, relation, None, *time)
        for index, (head, relation, tail, *time) in enumerate(sampled_facts(graph, count))
    ]


def new_facts(graph, count):
    """Edits that add test facts."""
    fields = "head", "relation", "tail", "time"
    return [Edit("add", **dict(zip(fields, fact, strict=False))) for fact in sampled_facts(graph, count)]
