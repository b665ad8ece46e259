"""Holds out the edits and locality queries that the authors did not."""

from collections.abc import Mapping

import numpy as np

from kgflat.graph.edits import held_out_locality
from kgflat.graph.graph import SPLITS
from kgflat.graph.queries import among, facts_of, firsts, sample


def _links(edits: np.ndarray, seen: set[int] | None) -> list[set[tuple[object, ...]]]:
    """What each edit may share with no other split: its fact, its query and any entity not in `seen`."""
    return [
        {("fact", *fact), ("query", *edit[:3])}
        | {("entity", entity) for entity in (edit[0], edit[3]) if seen is not None and entity not in seen}
        for edit, fact in zip(edits.tolist(), facts_of(edits).tolist(), strict=True)
    ]


def yield_to_held_out(
    splits: Mapping[str, np.ndarray], seen: set[int] | None, left_out: dict[str, int]
) -> dict[str, np.ndarray]:
    """Validation edits yield to test edits, and training edits to both."""
    kept = {}
    taken: set[tuple[object, ...]] = set()
    for split in ("test", "valid", "train"):
        free = np.array([taken.isdisjoint(links) for links in _links(splits[split], seen)], dtype=bool)
        kept[split] = splits[split][free]
        taken.update(*_links(kept[split], seen))
        left_out[f"{split} edits that overlap held-out ones"] = int((~free).sum())
    return kept


def _groups(edits: np.ndarray, rows: list[int], seen: set[int] | None) -> list[list[int]]:
    """These rows of `edits`, in groups that share no link."""
    parents = {row: row for row in rows}

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    owners: dict[tuple[object, ...], int] = {}
    for row, links in zip(rows, _links(edits[rows], seen), strict=True):
        for link in links:
            parents[root(row)] = root(owners.setdefault(link, row))
    groups: dict[int, list[int]] = {}
    for row in rows:
        groups.setdefault(root(row), []).append(row)
    return list(groups.values())


def split_edits(edits: np.ndarray, seen: set[int], seed: int) -> dict[str, np.ndarray]:
    """Split 2:1:1. Edits that share a fact or a query never part; those that share a new entity seldom do."""
    rng, quota = np.random.default_rng(seed), len(edits) // 4
    places = np.full(len(edits), "train")

    def fill(split: str, groups: list[list[int]]) -> int:
        size = int((places == split).sum())
        for group in groups:
            if size + len(group) <= quota and (places[group] == "train").all():
                places[group] = split
                size += len(group)
        return size

    groups = _groups(edits, list(range(len(edits))), seen)
    groups = [groups[index] for index in rng.permutation(len(groups))]
    for split in ("test", "valid"):
        # A split that is a little short is better than one that shares an entity.
        if 2 * fill(split, groups) < quota:
            shuffled = [rng.permutation(group).tolist() for group in sorted(groups, key=len, reverse=True)]
            fill(split, [part for group in shuffled for part in _groups(edits, group, None)])
    return {split: edits[places == split] for split in SPLITS}


def split_locality(
    stable: np.ndarray, edits: np.ndarray, withheld: np.ndarray, seed: int, left_out: dict[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test examples."""
    unique = stable[firsts(stable)]
    free = unique[~among(unique[:, :3], edits[:, :3]) & ~among(facts_of(unique), withheld)]
    test = sample(free, held_out_locality(len(free)), seed)
    train = free[~among(free[:, :3], test[:, :3])]
    left_out["repeated stable records"] = len(stable) - len(unique)
    left_out["stable records with an edit's query or fact"] = len(unique) - len(free)
    left_out["stable records with a test locality query"] = len(free) - len(test) - len(train)
    return train, test
