"""Top-k and ranks of a seq2seq predictor: whether they need a search, and how many queries fit into one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kgflat.graph.queries import Examples
from kgflat.models.dense import dense_ranks, dense_top_k
from kgflat.models.devices import roominess
from kgflat.search import beam_ranks, beam_top_k, exact_ranks, exact_top_k
from kgflat.search.options import NODES_PER_RESULT
lazy from kgflat.models.seq2seq.predictor import Seq2SeqPredictor

_CACHE_BYTES = 2**30  # of one batch's keys and values
_RANKED_AT_ONCE = 4096  # answers, whose paths are all decoded

type Found = tuple[Tensor, ...]  # each with a row for each result; the last marks those cut short


def top_k(model: Seq2SeqPredictor, queries: np.ndarray, allowed: Tensor, k: int) -> Found:
    def at_once(scores: Tensor) -> Found:
        return *dense_top_k(scores, allowed, k, model.trie.places()), allowed.new_zeros(len(queries))

    def search(rows: np.ndarray, budget: int | None) -> Found:
        own = allowed[model.tensor(rows)]
        scorer = model.scorer(queries[rows], wanted=own)
        if model.search.method == "exact":
            return exact_top_k(scorer, own, k, budget)
        found = beam_top_k(scorer, own, k, replace(model.search, beams=max(k, model.search.beams)))
        return *found, own.new_zeros(len(own))

    return _solve(model, queries, np.arange(len(queries)), k, at_once, search)


def ranks(model: Seq2SeqPredictor, examples: Examples, rivals: Tensor, cap: int | None) -> Found:
    exact, owners = model.search.method == "exact", examples.owners

    def at_once(scores: Tensor) -> Found:
        return dense_ranks(scores, examples, rivals, cap), rivals.new_zeros(len(examples))

    def search_part(part: np.ndarray, budget: int | None) -> Found:
        # Each answer gets its own beams, or a query's answers would crowd each other out.
        rows = np.unique(owners[part]) if exact else owners[part]
        query = model.tensor(rows.searchsorted(owners[part]) if exact else np.arange(len(rows)))
        answers, own = model.tensor(examples.answers[part]), rivals[model.tensor(rows)]
        wanted = own.index_put((query, answers), own.new_ones(()))
        scorer = model.scorer(examples.queries[rows], wanted=wanted)
        if exact:
            return exact_ranks(scorer, own, query, answers, cap, budget)
        found = beam_ranks(scorer, wanted, answers, cap or model.search.beams, model.search)
        return found, own.new_zeros(len(own))

    def search(rows: np.ndarray, budget: int | None) -> Found:
        chosen, size = (
            np.flatnonzero(np.isin(owners, rows)),
            _RANKED_AT_ONCE if exact else model.batch_size(cap),
        )
        parts = (search_part(chosen[start : start + size], budget) for start in range(0, len(chosen), size))
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    return _solve(model, examples.queries, owners, cap, at_once, search)


def batch_size(model: Seq2SeqPredictor, results: int | None) -> int:
    """How many queries' keys and values fit into the cache."""
    search = model.search
    if search.method == "sample" or not search.constrained:
        # A query's draws must not depend on its batch, and a free beam has a child for every token.
        return 1
    height, inner_nodes = model.trie.paths.shape[1], len(model.trie) - len(model.graph.entities)
    if search.method != "exact":
        nodes = max(search.beams, results or 0) * height
    else:
        each = NODES_PER_RESULT if model.config.objective == "trie" else NODES_PER_RESULT * height
        nodes = inner_nodes if results is None else min(inner_nodes, each * results)
        nodes = min(inner_nodes, _budget(model, results) or nodes)
    return max(1, _cached_nodes(model) // nodes)


def _solve(
    model: Seq2SeqPredictor,
    queries: np.ndarray,
    owners: np.ndarray,
    results: int | None,
    at_once: Callable[[Tensor], Found],
    search: Callable[[np.ndarray, int | None], Found],
) -> Found:
    """`at_once` takes all entities' scores, and `search` the indices of some queries and a node budget."""
    if not model.needs_search:
        return at_once(model.evidence_scores(queries))
    budget = _budget(model, results)
    # Without a budget of its own, a query that outgrows its share of the cache is searched again alone.
    share = budget or (_cached_nodes(model) // len(queries) if len(queries) > 1 else None)
    found = search(np.arange(len(queries)), share)
    if share != budget:
        for row in np.unique(owners[found[-1].cpu().numpy()]):
            for whole, part in zip(found, search(row[None], budget), strict=True):
                whole[model.tensor(owners == row)] = part
    return found


def _budget(model: Seq2SeqPredictor, results: int | None) -> int | None:
    return model.search.budget(len(model.trained_graph.entities), results)


def _cached_nodes(model: Seq2SeqPredictor) -> int:
    node_bytes = (
        2 * 4 * len(model.backbone.decoder) * model.backbone.heads * model.backbone.architecture["d_kv"]
    )
    return roominess(model.device) * _CACHE_BYTES // node_bytes
