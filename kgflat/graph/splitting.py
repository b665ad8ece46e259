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
type _Hashes = NDArray[np.uint64]


def split_graph(graph: Graph, kind: str, options: ReadOptions) -> Graph:
    """Splits all of the graph's facts afresh, in one of the ways that `ReadOptions.split` names."""
    has_held_out = len(graph.valid) or len(graph.test)
    facts = np.concatenate([graph.split(split) for split in SPLITS]) if has_held_out else graph.train
    whole = replace(graph, train=facts, valid=facts[:0], test=facts[:0]) if has_held_out else graph
    wanted = [part for part, share in ((_VALID, options.valid_share), (_TEST, options.test_share)) if share]
    if kind == "none" or not wanted:
        return whole
    parts = _by_time(whole, options) if kind == "time" else _by_hash(whole, options, kind == "hash")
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


def _by_hash(graph: Graph, options: ReadOptions, in_order: bool) -> NDArray[np.int8]:
    """Each fact's part. One fact of each entity and relation stays in training, with all that share its hash.

    No choice of that fact survives both appending and reordering: an entity's only fact must train, and any
    of its facts could have been the only one. `in_order` chooses so that appending changes nothing.
    """
    keys = _hashes(graph, options.seed)
    draws = (keys >> np.uint64(11)) / 2.0**53  # [facts], uniform in [0, 1)
    rows = np.flatnonzero((draws < options.test_share + options.valid_share) & _is_dated(graph))
    needed = _first_mentions(graph, keys) if in_order else _highest_hashes(graph, keys)
    rows = rows[~pl.Series(keys[rows]).is_in(pl.Series(needed).implode()).to_numpy()]
    parts = np.full(len(keys), _TRAIN, dtype=np.int8)
    parts[rows] = np.where(draws[rows] < options.test_share, _TEST, _VALID)
    return parts


def _hashes(graph: Graph, seed: int) -> _Hashes:
    """Of each fact's two ids, in either order, and its time. Changing this would change users' splits.

    The relation is left out, so that neither a symmetric one nor an inverse one gives a held-out fact away.
    """
    facts, salt = graph.train, b"%d\0" % seed
    digests = b"".join(hashlib.blake2b(salt + id_.encode(), digest_size=8).digest() for id_ in graph.entities)
    heads, tails = (np.frombuffer(digests, dtype="<u8")[facts[:, end]] for end in (0, 2))
    pairs = _mix(_mix(np.minimum(heads, tails)) ^ np.maximum(heads, tails))
    return _mix(pairs ^ facts[:, 3].astype(np.uint64))


def _mix(keys: _Hashes) -> _Hashes:
    """SplitMix64's finaliser. The hashes of NumPy and polars may differ between versions."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _first_mentions(graph: Graph, keys: _Hashes) -> _Hashes:
    """The hash of the first fact of each entity and relation."""
    facts = graph.train
    # A new relation between two entities must not move their earlier facts.
    leads = np.flatnonzero(pl.Series(keys).is_first_distinct().to_numpy())
    of_entities = _first_rows(facts, (0, 2), len(graph.entities), np.arange(len(facts)))
    return keys[np.concatenate([of_entities, _first_rows(facts, (1,), len(graph.relations), leads)])]


def _highest_hashes(graph: Graph, keys: _Hashes) -> _Hashes:
    """Of each entity and relation. Low hashes are held out, so this is one of those only if all are."""
    keys = np.where(_is_dated(graph), keys, ~np.uint64(0))  # an undated fact trains anyway
    entities, relations = (np.zeros(len(ids), dtype=np.uint64) for ids in (graph.entities, graph.relations))
    for column, highest in enumerate((entities, relations, entities)):
        np.maximum.at(highest, graph.train[:, column], keys)
    return np.concatenate([entities, relations])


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
