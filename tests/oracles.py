"""Slow, plain ways to compute what the product computes fast."""

import numpy as np
import torch

from kgflat.graph.queries import Examples, examples_of

PAPER = {"objective": "vocabulary", "evidence": False}


def some_queries(graph, count=8, split="test"):
    """Distinct queries of both directions."""
    queries = Examples.group(examples_of(graph.split(split))).queries
    return queries[np.random.default_rng(0).permutation(len(queries))[:count]]


def all_scores(predictor, queries):
    """Every entity's log-probability, `[queries, entities]`, without any search."""
    entities = len(predictor.graph.entities)
    rows = np.array([(*query, answer) for query in queries for answer in range(entities)])
    examples = Examples.group(rows)
    scores = torch.empty(len(rows))
    with torch.no_grad():
        scores[examples.source_rows] = predictor.log_probs(examples)
    return scores.view(len(queries), entities)


def code_of(trie, entity):
    return [int(trie.token[node]) for node in trie.paths[entity, 1:] if node >= 0]


def encoder_input(predictor, query):
    """The input vectors of one query, `[1, positions, width]`."""
    return predictor.embed(predictor.layout(query[None])).detach()[None]
