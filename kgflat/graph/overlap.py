"""Repeated facts, and held-out facts that training gives away."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from kgflat.graph.graph import SPLITS, Facts, Graph
from kgflat.graph.readers.table import excerpt

logger = logging.getLogger(__name__)

_FACT, _MIRROR = [0, 1, 2, 3], [2, 1, 0, 3]
_LINK, _REVERSE = [0, 2, 3], [2, 0, 3]


def _frame(facts: Facts, columns: Sequence[int] = _FACT) -> pl.DataFrame:
    return pl.DataFrame({str(place): facts[:, column] for place, column in enumerate(columns)})


def _count_among(rows: pl.DataFrame, others: pl.DataFrame) -> int:
    # The held-out side is the small one, so it is the one to index.
    common = others.join(rows, on=rows.columns, how="semi")
    return len(rows.join(common, on=rows.columns, how="semi"))


def count_distinct(facts: Facts, columns: Sequence[int], relations: int) -> list[int]:
    """Per relation, its distinct combinations of these columns."""
    rows = _frame(facts, [1, *columns]).unique()
    return np.bincount(rows["0"].to_numpy(), minlength=relations).tolist()


def _unseen(graph: Graph, facts: Facts) -> dict[str, int]:
    entities, relations = facts[:, [0, 2]], facts[:, 1]
    entity_is_unseen = ~np.isin(entities, graph.train[:, ::2], kind="table")  # [facts, 2]
    relation_is_unseen = ~np.isin(relations, graph.train[:, 1], kind="table")  # [facts]
    return {
        "unseen_entities": len(np.unique(entities[entity_is_unseen])),
        "unseen_relations": len(np.unique(relations[relation_is_unseen])),
        "facts_with_unseen": int((entity_is_unseen.any(axis=1) | relation_is_unseen).sum()),
    }


def _repeats(facts: Facts) -> int:
    # Only facts whose hash recurs can repeat, and there are few of those.
    frame = _frame(facts)
    hashes = frame.hash_rows().to_numpy()
    ordered = np.sort(hashes)
    suspects = frame.filter(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    return len(suspects) - suspects.n_unique()


def describe_overlap(graph: Graph) -> dict[str, dict[str, int]]:
    """Two facts are the same, or mirror each other, only if their times agree too."""
    overlap = {split: {"duplicates": _repeats(graph.split(split))} for split in SPLITS}
    train, links = _frame(graph.train), _frame(graph.train, _LINK)
    for split in ("valid", "test"):
        facts = graph.split(split)
        overlap[split] |= {
            "in_train": _count_among(_frame(facts), train),
            "mirrored_in_train": _count_among(_frame(facts, _MIRROR), train),
            "reversed_in_train": _count_among(_frame(facts, _REVERSE), links),
            **_unseen(graph, facts),
        }
    overlap["test"]["in_valid"] = _count_among(_frame(graph.test), _frame(graph.valid))
    return overlap


def tell_of_flaws(graph: Graph, may_leak: bool) -> None:
    """Logs what a user should know of their own graph. Our own splits cannot leak."""
    where = f"the graph {graph.name!r}"
    if repeats := sum(_repeats(graph.split(split)) for split in SPLITS):
        logger.warning("%s has duplicates: %d facts repeat an earlier one; each counts once", where, repeats)
    for split in filter(lambda split: len(graph.split(split)), ("valid", "test")):
        facts = graph.split(split)
        if may_leak and (leaks := _count_among(_frame(facts), _frame(graph.train))):
            logger.warning("%s: %d %s facts are also in training, and are not scored", where, leaks, split)
        if unseen := _unseen(graph, facts)["facts_with_unseen"]:
            logger.warning(
                "%s: %d %s facts have an entity or a relation that training lacks", where, unseen, split
            )
    for kind, ids in (("entities", graph.entities), ("relations", graph.relations)):
        series = pl.Series(ids)
        keys = series.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
        if keys.n_unique() < len(keys):
            first, second, *_ = series.filter(keys == keys.filter(keys.is_duplicated())[0])
            logger.warning(
                "%s: %s and %s look alike, but are two %s (%d such pairs)",
                where,
                excerpt(first),
                excerpt(second),
                kind,
                len(keys) - keys.n_unique(),
            )
