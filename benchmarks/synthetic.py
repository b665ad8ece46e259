"""Writes a large synthetic graph as one TSV file, for measuring how kgflat scales.

    python benchmarks/synthetic.py big.tsv --entities 1000000 --facts 5000000

Entities have a kind and a community. A relation links one kind to another, mostly within a community, and
prefers popular tails, so degrees follow a power law and there is something to learn.
"""

import argparse
from os import PathLike

import numpy as np
import polars as pl

KINDS = ("person", "place", "company", "work", "school")
VERBS = ("linked to", "named after", "known for", "supported by")
COMMUNITY_SIZE = 200
LOCAL_SHARE = 0.8
_ONSETS = "b br ch d f g h j k l m n p r s sh st t v w z".split()  # noqa: SIM905
_RHYMES = "a an ar e el en er i in is o on or u us".split()  # noqa: SIM905
_ENDINGS = ("", " County", " Holdings", " Chronicles", " University")  # one for each kind
_WORDS = 60_000


def write_graph(entities: int, facts: int, seed: int, path: str | PathLike[str]) -> None:
    """Exactly this many entities and distinct facts, under the header head, relation, tail."""
    if not 2 * COMMUNITY_SIZE <= entities <= facts <= 20 * entities:
        raise ValueError(f"give at least {2 * COMMUNITY_SIZE} entities, and 1 to 20 facts for each")
    random = np.random.default_rng(seed)
    # Every entity is a head once; the other heads are drawn, until enough facts are distinct.
    table = _draw_facts(np.arange(entities), entities, random)
    while len(table) < facts:
        heads = _popular(entities, (facts - len(table)) * 5 // 4 + 100, 2.0, random)
        table = pl.concat([table, _draw_facts(heads, entities, random)]).unique(maintain_order=True)
    table = table[random.permutation(facts)]
    names = _names(entities, random)
    relations = pl.Series([f"{head} {verb} {tail}" for head in KINDS for tail in KINDS for verb in VERBS])
    texts = {"head": names, "relation": relations, "tail": names}
    pl.DataFrame({key: texts[key][table[key]] for key in texts}).write_csv(path, separator="\t")


def _popular(choices: int, count: int, skew: float, random: np.random.Generator) -> np.ndarray:
    """Draws from range(choices), where the chance of i falls as i to the power 1 / skew - 1."""
    return (choices * random.random(count) ** skew).astype(np.int64)


def _draw_facts(heads: np.ndarray, entities: int, random: np.random.Generator) -> pl.DataFrame:
    """Entity i has the kind i % len(KINDS) and the community i // COMMUNITY_SIZE."""
    count, kinds = len(heads), len(KINDS)
    tail_kind, verb = random.integers(kinds, size=count), _popular(len(VERBS), count, 2.0, random)
    # Each verb favours other members of the community.
    members = COMMUNITY_SIZE // kinds
    member = (_popular(members, count, 4.0, random) + verb * members // len(VERBS)) % members
    local = heads // COMMUNITY_SIZE * COMMUNITY_SIZE + member * kinds + tail_kind
    anywhere = _popular(entities // kinds, count, 8.0, random) * kinds + tail_kind
    tails = np.where((random.random(count) < LOCAL_SHARE) & (local < entities), local, anywhere)
    relations = (heads % kinds * kinds + tail_kind) * len(VERBS) + verb
    return pl.DataFrame({"head": heads, "relation": relations, "tail": tails})


def _names(entities: int, random: np.random.Generator) -> pl.Series:
    """Two made-up words, some of them common, and an ending for the kind. Namesakes get a number."""
    syllables = np.array([onset + rhyme for onset in _ONSETS for rhyme in _RHYMES])
    parts = random.choice(syllables, size=(_WORDS, 3)).tolist()
    words = pl.Series(["".join(part[: 2 + index % 2]).title() for index, part in enumerate(parts)])
    first, last = (words[_popular(_WORDS, entities, skew, random)] for skew in (4.0, 2.0))
    names = first + " " + last + pl.Series(_ENDINGS)[np.arange(entities) % len(KINDS)]
    name, number = pl.col("name"), pl.int_range(1, pl.len() + 1).over("name")
    unique = pl.when(number > 1).then(pl.format("{} ({})", name, number)).otherwise(name)
    return names.to_frame("name").select(unique).to_series()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    parser.add_argument("--entities", type=int, default=1_000_000)
    parser.add_argument("--facts", type=int, default=5_000_000)
    parser.add_argument("--seed", type=int, default=0)
    write_graph(**vars(parser.parse_args()))
