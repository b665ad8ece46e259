"""Holds out validation and test facts."""

import hashlib
import logging
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgflat.errors import KGFlatError
from kgflat.graph.graph import SPLITS, Facts, Graph
from kgflat.graph.options import ReadOptions

logger = logging.getLogger(__name__)

MIN_FACTS = 100
_TRAIN, _VALID, _TEST = range(3)


def split_graph(graph: Graph, kind: str, options: ReadOptions) -> Graph:
    """Splits all of the graph's facts afresh, by "hash", by "time" or not at all."""
    has_held_out = len(graph.valid) or len(graph.test)
    facts = np.concatenate([graph.split(split) for split in SPLITS]) if has_held_out else graph.train
    whole = replace(graph, train=facts, valid=facts[:0], test=facts[:0]) if has_held_out else graph
    wanted = [part for part, share in ((_VALID, options.valid_share), (_TEST, options.test_share)) if share]
    if kind == "none" or not wanted:
        return whole
    parts = _by_time(whole, options) if kind == "time" else _by_hash(whole, options)
    if len(facts) < MIN_FACTS or not all((parts == part).any() for part in wanted):
        cause = "has too few distinct times" if kind == "time" else "has too few facts for each entity"
        logger.warning(
            "the graph %r is too small to split: it %s, so it trains on everything and has no held-out facts",
            graph.name,
            f"has fewer than {MIN_FACTS} facts" if len(facts) < MIN_FACTS else cause,
        )
        return whole
    return replace(
        graph, train=facts[parts == _TRAIN], valid=facts[parts == _VALID], test=facts[parts == _TEST]
    )


def _is_dated(graph: Graph) -> NDArray[np.bool_]:
    """Of each training fact. A static graph counts as dated throughout."""
    undated = graph.timeline.undated if graph.timeline else None
    return np.ones(len(graph.train), dtype=bool) if undated is None else graph.train[:, 3] != undated


def _by_hash(graph: Graph, options: ReadOptions) -> NDArray[np.int8]:
    """Each fact's part. It depends only on that fact and those before it, so appending changes nothing.

    The hash is of the two ids, in either order, and the time. It leaves out the relation, so that neither a
    symmetric relation nor an inverse one gives a held-out fact away. Changing it would change users' splits.
    """
    facts, salt = graph.train, b"%d\0" % options.seed
    digests = b"".join(hashlib.blake2b(salt + id_.encode(), digest_size=8).digest() for id_ in graph.entities)
    heads, tails = (np.frombuffer(digests, dtype="<u8")[facts[:, end]] for end in (0, 2))
    keys = _mix(
        _mix(_mix(np.minimum(heads, tails)) ^ np.maximum(heads, tails)) ^ facts[:, 3].astype(np.uint64)
    )
    draws = (keys >> np.uint64(11)) / 2.0**53  # [facts], uniform in [0, 1)
    rows = np.flatnonzero((draws < options.test_share + options.valid_share) & _is_dated(graph))
    # The first mention of an entity or a relation stays in training, with the facts that share its hash.
    # Asking instead whether any training fact has it would let later facts move this one into the test.
    leads = pl.Series(keys).is_first_distinct().to_numpy()
    needed = np.concatenate(
        [
            _first_rows(facts, (0, 2), len(graph.entities), np.arange(len(facts))),
            _first_rows(facts, (1,), len(graph.relations), np.flatnonzero(leads)),
        ]
    )
    rows = rows[~pl.Series(keys[rows]).is_in(pl.Series(keys[needed]).implode()).to_numpy()]
    parts = np.full(len(facts), _TRAIN, dtype=np.int8)
    parts[rows] = np.where(draws[rows] < options.test_share, _TEST, _VALID)
    return parts


def _mix(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser. The hashes of NumPy and polars may differ between versions."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _first_rows(facts: Facts, columns: tuple[int, ...], values: int, rows: Facts) -> Facts:
    """For each value that occurs in these columns, the first of `rows` that has it."""
    first = np.full(values, len(facts))
    for column in columns:
        np.minimum.at(first, facts[rows, column], rows)
    return first[first < len(facts)]


def _by_time(graph: Graph, options: ReadOptions) -> NDArray[np.int8]:
    """The latest facts are the test, and those before them the validation. No time is cut in two."""
    if graph.timeline is None:
        raise KGFlatError(f"the graph {graph.name!r} has no times, so it cannot be split by time")
    ticks, is_dated = graph.train[:, 3], _is_dated(graph)
    parts = np.full(len(ticks), _TRAIN, dtype=np.int8)
    earlier = np.sort(ticks[is_dated])
    total = len(earlier)
    for part, share in ((_TEST, options.test_share), (_VALID, options.valid_share)):
        if share and len(earlier):
            start = earlier[-min(max(1, round(share * total)), len(earlier))]
            earlier = earlier[earlier < start]
            parts[is_dated & (ticks >= start) & (parts == _TRAIN)] = part
    return parts if len(earlier) else np.full_like(parts, _TRAIN)
