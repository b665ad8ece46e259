"""Repeated facts, and held-out facts that training gives away."""

import numpy as np

from kgflat.graph.graph import SPLITS, Facts, Graph
from kgflat.graph.queries import among, firsts

_MIRROR = [2, 1, 0, 3]
_LINK, _REVERSE = [0, 2, 3], [2, 0, 3]


def describe_overlap(graph: Graph) -> dict[str, dict[str, int]]:
    """Two facts are the same, or mirror each other, only if their times agree too."""
    overlap = {split: {"duplicates": count_repeats(graph.split(split))} for split in SPLITS}
    for split in ("valid", "test"):
        facts = graph.split(split)
        overlap[split] |= {
            "in_train": int(among(facts, graph.train).sum()),
            "mirrored_in_train": int(among(facts[:, _MIRROR], graph.train).sum()),
            "reversed_in_train": int(among(facts[:, _REVERSE], graph.train[:, _LINK]).sum()),
            **count_unseen(graph, facts),
        }
    overlap["test"]["in_valid"] = int(among(graph.test, graph.valid).sum())
    return overlap


def count_repeats(facts: Facts) -> int:
    return len(facts) - int(firsts(facts).sum())


def count_unseen(graph: Graph, facts: Facts) -> dict[str, int]:
    entities, relations = facts[:, [0, 2]], facts[:, 1]
    entity_is_unseen = ~np.isin(entities, graph.train[:, ::2], kind="table")  # [facts, 2]
    relation_is_unseen = ~np.isin(relations, graph.train[:, 1], kind="table")  # [facts]
    return {
        "unseen_entities": len(np.unique(entities[entity_is_unseen])),
        "unseen_relations": len(np.unique(relations[relation_is_unseen])),
        "facts_with_unseen": int((entity_is_unseen.any(axis=1) | relation_is_unseen).sum()),
    }
