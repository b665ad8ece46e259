"""Compares facts across queries, to rank relations and to suggest facts.

p(answer | query) cannot do that: it sums to one even for a query that has no answer, and known answers hold
most of it. So a fact's score is the log-odds of its answer among the query's *new* answers, plus the log of
how many answers the query is expected to lack, averaged over the two ends from which it can be asked.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from tqdm import tqdm

from kgflat.errors import KGFlatError, require_range
from kgflat.graph.queries import AnswerIndex, among, as_list, examples_of, facts_of, firsts, turned, without
from kgflat.graph.timeline import Time
from kgflat.models.gaps import Gaps
from kgflat.models.predictor import NEW_ANSWERS_WEIGHT, LinkPredictor
from kgflat.models.results import RelationPrediction, Results, Suggestion

logger = logging.getLogger(__name__)

_SCORED_RELATIONS = 32  # of a pair: those that the counts make likeliest
_ANSWERS_PER_QUERY = 10
_SUREST = 0.999  # keeps the odds finite
# The evidence reads every entity for each query, so by default a larger graph gets fewer.
_USUAL_CELLS, _FEWEST_QUERIES, _MOST_QUERIES = 2**27, 100, 5000
_NETWORK_SLOWDOWN = 4

_GAPS: WeakKeyDictionary[AnswerIndex, Gaps] = WeakKeyDictionary()  # every edit makes a new index


def rank_relations(
    model: LinkPredictor, pairs: Iterable[Sequence[Any]], k: int, include_known: bool
) -> list[list[RelationPrediction]]:
    """See `LinkPredictor.predict_relations_batch`."""
    require_range(1, None, k=k)
    encoded = [_encode_pair(model, pair) for pair in pairs]
    return [_relations_between(model, *pair, k, include_known) for pair in encoded]


def suggest(
    model: LinkPredictor,
    k: int,
    entities: Iterable[str] | None,
    relations: Iterable[str] | None,
    time: Time | None,
    max_queries: int | None,
    progress: bool,
) -> Results[Suggestion]:
    """See `LinkPredictor.suggest`."""
    require_range(1, None, k=k, max_queries=max_queries)
    graph, budget = model.graph, max_queries or _usual_queries(model)
    queries = _open_queries(model, entities, relations, graph.tick(time), budget)
    # Where there are few queries, each may have to supply the whole list.
    depth = min(k, len(graph.entities), max(_ANSWERS_PER_QUERY, _ANSWERS_PER_QUERY * budget // len(queries)))
    with tqdm(
        desc="Suggesting", total=len(queries), unit=" queries", disable=not progress, leave=False
    ) as bar:
        found = []
        for start in range(0, len(queries), size := model.batch_size(depth)):
            found.append(_best_new_answers(model, batch := queries[start : start + size], depth))
            bar.update(len(batch))
        examples, log_probs, cut_short = map(np.concatenate, zip(*found, strict=True))
        scores = _one_sided(model, examples, log_probs)

        # Only the best are also asked from their other end.
        order = np.argsort(-scores, kind="stable")
        facts = facts_of(examples[order])
        kept = order[firsts(facts) & ~among(facts, model.removed)][: max(budget, k)]
        examples, scores, other_scores = examples[kept], scores[kept], np.empty(len(kept))
        bar.total += len(kept)
        for part in (slice(start, start + size) for start in range(0, len(kept), size)):
            other_scores[part] = _one_sided(model, batch := turned(examples[part]))
            bar.update(len(batch))
    scores = (scores + other_scores) / 2
    best = np.argsort(-scores, kind="stable")[:k]
    if cut_short.any():
        logger.warning(
            "not exact: the node budget ran out for %d of %d queries, so likelier facts may exist",
            *(cut_short.sum(), len(cut_short)),
        )
    suggestions = (
        Suggestion(
            *(graph.entities[head], graph.relations[relation], graph.entities[tail]),
            *(graph.entity_names[head], graph.relation_names[relation], graph.entity_names[tail]),
            score,
        )
        for (head, relation, tail, _), score in zip(
            facts_of(examples[best]), scores[best].tolist(), strict=True
        )
    )
    return Results(suggestions, exact=not cut_short.any() and model.rank_limit is None)


def _encode_pair(model: LinkPredictor, pair: Sequence[Any]) -> tuple[int, int, int]:
    if isinstance(pair, str) or len(pair) not in (2, 3):
        raise KGFlatError(f"a pair is (head, tail) or (head, tail, time), not {pair!r}")
    graph, (head, tail, *time) = model.graph, pair
    return graph.entity_index(head), graph.entity_index(tail), graph.tick(time[0] if time else None)


def _relations_between(
    model: LinkPredictor, head: int, tail: int, tick: int, k: int, include_known: bool
) -> Results[RelationPrediction]:
    graph, gaps = model.graph, _gaps(model)
    facts = np.tile([head, 0, tail, tick], (len(graph.relations), 1))
    facts[:, 1] = np.arange(len(facts))
    of_head, of_tail = gaps.of(np.array([head, tail]))
    by_counts = np.argsort(-of_head[0::2] * of_tail[1::2] / (gaps.relation_sizes + 1), kind="stable")
    is_known = model.are_known(facts)
    undecided = by_counts[~(is_known | among(facts, model.removed))[by_counts]]
    new = undecided[: max(k, _SCORED_RELATIONS)]
    scores = _one_sided(model, examples_of(facts[new])).reshape(2, -1).mean(0)

    # Known relations come first, with the shares that known answers have.
    known, weight = np.flatnonzero(is_known), NEW_ANSWERS_WEIGHT * bool(len(new))
    ranked = [(relation, -np.log(len(known) + weight)) for relation in known if include_known]
    if len(new):
        scores += np.log(weight / (len(known) + weight)) - np.logaddexp.reduce(scores)
        ranked += sorted(zip(new, scores, strict=True), key=lambda each: -each[1])
    relations = (
        RelationPrediction(graph.relations[index], graph.relation_names[index], float(score), index in known)
        for index, score in ranked[:k]
    )
    return Results(relations, exact=len(new) == len(undecided))


def _usual_queries(model: LinkPredictor) -> int:
    queries = min(_MOST_QUERIES, _USUAL_CELLS // len(model.graph.entities))
    return max(_FEWEST_QUERIES, queries // (_NETWORK_SLOWDOWN if model.uses_network else 1))


def _open_queries(
    model: LinkPredictor,
    entities: Iterable[str] | None,
    relations: Iterable[str] | None,
    tick: int,
    count: int,
) -> np.ndarray:
    """The queries with the largest gaps, `[queries, 3]`."""
    graph, gaps = model.graph, _gaps(model)
    chosen, asked = np.arange(len(graph.entities)), np.arange(len(graph.relations))
    if entities is not None:
        chosen = np.unique([graph.entity_index(name) for name in as_list(entities)])
    if relations is not None:
        asked = np.unique([graph.relation_index(name) for name in as_list(relations)])
    if not len(chosen) or not len(asked):
        raise KGFlatError(f"the list of {'relations' if len(chosen) else 'entities'} is empty")
    directed = np.concatenate([2 * asked, 2 * asked + 1])
    # A very large graph is represented by the entities that have the most facts of these relations.
    chosen = chosen[np.argsort(-gaps.degrees(directed)[chosen], kind="stable")[: gaps.most_entities]]
    sizes = gaps.of(chosen)[:, directed].ravel()
    cells = np.sort(np.argpartition(-sizes, min(count, len(sizes)) - 1)[:count])
    row, column = np.divmod(cells, len(directed))
    return np.stack([chosen[row], directed[column], np.full_like(row, tick)], axis=1)


def _best_new_answers(model: LinkPredictor, queries: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """Examples `[examples, 4]`, their log-probabilities, and which queries a node budget cut short."""
    with model.answering():
        found = model.budgeted_top_k(queries, model.tensor(~model.known.mask(queries)), k)
    answers, log_probs, cut_short = (part.cpu().numpy() for part in found)
    query, place = (answers >= 0).nonzero()
    return np.column_stack([queries[query], answers[query, place]]), log_probs[query, place], cut_short


def _one_sided(model: LinkPredictor, examples: np.ndarray, log_probs: np.ndarray | None = None) -> np.ndarray:
    """The scores of examples `[examples, 4]` that are not known, each from its own end alone."""
    log_probs = model.score_examples(examples) if log_probs is None else log_probs.astype(float)
    known = _known_counts(model, examples[:, :3])
    if model.has_evidence:
        log_odds = _log_odds(log_probs + np.log1p(known / NEW_ANSWERS_WEIGHT))
    else:  # no share is reserved, and a new answer competes with the known ones as their equal
        log_odds = _log_odds(log_probs) + np.log1p(known)
    return log_odds + np.log(_gaps(model).of_queries(examples))


def _log_odds(log_probs: np.ndarray) -> np.ndarray:
    log_probs = log_probs.clip(max=np.log(_SUREST))
    return log_probs - np.log1p(-np.exp(log_probs))


def _known_counts(model: LinkPredictor, queries: np.ndarray) -> np.ndarray:
    counts = model.known.counts(queries)
    edited = examples_of(np.concatenate([model.added, model.removed]))
    for row in np.flatnonzero(among(queries, edited[:, :3])):
        counts[row] = model.known.mask(queries[row : row + 1]).sum()
    return counts


def _gaps(model: LinkPredictor) -> Gaps:
    if model.known not in _GAPS:
        facts, decided = model.graph.train, np.concatenate([model.added, model.removed])
        if len(decided):
            facts = np.concatenate([without(facts, decided), model.added])
        _GAPS[model.known] = Gaps(facts, len(model.graph.entities), len(model.graph.relations))
    return _GAPS[model.known]
