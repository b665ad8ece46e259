"""Warns of what may be a mistake in a user's own graph."""

import logging

import polars as pl

from kgflat.graph.graph import SPLITS, Graph
from kgflat.graph.overlap import count_repeats, count_unseen
from kgflat.graph.queries import among
from kgflat.graph.readers.table import excerpt

logger = logging.getLogger(__name__)


def tell_of_flaws(graph: Graph, may_leak: bool) -> None:
    """`may_leak` is false for our own splits."""
    where = f"the graph {graph.name!r}"
    if repeats := sum(count_repeats(graph.split(split)) for split in SPLITS):
        logger.warning("%s has duplicates: %d facts repeat an earlier one; each counts once", where, repeats)
    for split in filter(lambda split: len(graph.split(split)), ("valid", "test")):
        facts = graph.split(split)
        if may_leak and (leaks := among(facts, graph.train).sum()):
            logger.warning("%s: %d %s facts are also in training, and are not scored", where, leaks, split)
        if unseen := count_unseen(graph, facts)["facts_with_unseen"]:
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
