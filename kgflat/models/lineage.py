"""The facts that a model knows through an earlier one, from which its training started.

No score may count them. Those that the new graph holds out become training facts too, which evaluation leaves
out. Those that it lacks are listed in the provenance, in case a later graph holds them out.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.graph.graph import Facts
from kgflat.graph.queries import among, distinct
from kgflat.models.predictor import LinkPredictor

logger = logging.getLogger(__name__)

_MOST_DROPPED = 100_000
_NO_MOMENT = -(2**62)  # of an undated fact, whose tick differs from graph to graph


def positions(ids: Sequence[str], among_ids: Sequence[str]) -> np.ndarray:
    """Where each id stands among the others, or -1."""
    index = {name: position for position, name in enumerate(among_ids)}
    return np.array([index.get(name, -1) for name in ids], dtype=np.int64)


def inherit(earlier: LinkPredictor, graph: Graph) -> tuple[Graph, dict[str, Any]]:
    """The graph to train on, and what the new model's provenance must hold under "init"."""
    old = earlier.trained_graph
    if _kind_of_time(old) != _kind_of_time(graph):
        raise KGFlatError(
            f"the earlier model's graph has {_kind_of_time(old)}, and this one {_kind_of_time(graph)}"
        )
    entities, relations = positions(old.entities, graph.entities), positions(old.relations, graph.relations)
    if (entities < 0).all() or (relations < 0).all():
        raise KGFlatError(
            "the earlier model's graph and this one have no entity id or no relation id in common"
        )
    portable = _with_moments(old)
    head, relation, tail, moment = portable.T
    trained = _with_ticks(
        np.stack([entities[head], relations[relation], entities[tail], moment], axis=1), graph
    )
    learned = np.concatenate([trained, _encode(_dropped(earlier), graph)])
    absent = learned[~among(learned, graph.train)]
    # A fact's mirror image gives it away too, unless any model of this graph is shown that.
    telling = np.concatenate([absent, absent[:, [2, 1, 0, 3]]])
    held_out = np.concatenate([graph.valid, graph.test])
    if len(seen := distinct(held_out[among(held_out, telling) & ~among(held_out, graph.train)])):
        logger.warning(
            "the earlier model has learned %s held-out facts; they count as training facts, and in no score",
            f"{len(seen):,}",
        )
        graph = replace(graph, train=np.concatenate([graph.train, seen]))
    lacking = np.unique(portable[~among(trained, graph.train)], axis=0)
    if len(lacking) > _MOST_DROPPED:
        raise KGFlatError(
            f"this graph lacks {len(lacking):,} of the earlier model's training facts, and may lack"
            f" {_MOST_DROPPED:,}; train from scratch"
        )
    dropped = [[old.entities[h], old.relations[r], old.entities[t], at] for h, r, t, at in lacking.tolist()]
    return graph, {"fingerprint": earlier.fingerprint(), "dropped_facts": _dropped(earlier) + dropped}


def inherited_facts(model: LinkPredictor) -> Facts:
    """What the models before it trained on and its own graph has dropped, as far as that graph can say it."""
    facts = _encode(_dropped(model), model.graph)
    return facts[(facts[:, :3] >= 0).all(1)]


def _dropped(model: LinkPredictor) -> list[list[Any]]:
    return model.provenance.get("init", {}).get("dropped_facts", [])


def _encode(facts: list[list[Any]], graph: Graph) -> Facts:
    """From three ids and a moment. An id that the graph lacks becomes -1."""
    if not facts:
        return np.empty((0, 4), dtype=np.int64)
    heads, relations, tails, moments = zip(*facts, strict=True)
    head, tail = positions(heads + tails, graph.entities).reshape(2, -1)
    relation = positions(relations, graph.relations)
    return _with_ticks(np.stack([head, relation, tail, np.array(moments)], axis=1), graph)


def _with_moments(graph: Graph) -> Facts:
    """The training facts, with times that mean the same in any graph."""
    if graph.timeline is None:
        return graph.train
    ticks = graph.train[:, 3]
    moments = np.where(ticks == graph.timeline.undated, _NO_MOMENT, graph.timeline.moment_of(ticks))
    return np.column_stack([graph.train[:, :3], moments])


def _with_ticks(facts: Facts, graph: Graph) -> Facts:
    """Changes moments to the graph's ticks, in place. Where it has no undated facts, one becomes all -1."""
    if graph.timeline is not None:
        is_undated = facts[:, 3] == _NO_MOMENT
        facts[:, 3] = graph.timeline.tick_at(facts[:, 3])
        if graph.timeline.undated is None:
            facts[is_undated] = -1
        else:
            facts[is_undated, 3] = graph.timeline.undated
    return facts


def _kind_of_time(graph: Graph) -> str:
    if graph.timeline is None:
        return "no times"
    return "whole numbers as times" if graph.timeline.form == "integer" else "dates"
