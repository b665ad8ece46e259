"""Seeded inputs that several benchmarks time."""

import numpy as np
import torch

from kgeditor import Edit
from kgflat.models.devices import multiplies_bf16, multiplies_int8


def network_on(model):
    """Make a run use its network, even where validation left that out."""
    model.trust.clamp_(min=0.5)
    assert model.uses_network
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
    """Edits that give test facts a random tail, which the model is thus unlikely to predict."""
    tails = np.random.default_rng(0).integers(len(graph.entities), size=count)
    return [
        Edit("add", head, relation, graph.entities[tail], time=time[0] if time else None)
        for (head, relation, _, *time), tail in zip(sampled_facts(graph, count), tails, strict=True)
    ]


def usable_precisions():
    cpu = torch.device("cpu")
    return ["fp32", *["bf16"] * multiplies_bf16(cpu), *["int8"] * multiplies_int8(cpu)]
