import hashlib
from collections import Counter

import numpy as np
import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import SPLITS, inspect_graph, load_graph


def random_facts(count, entities):
    draws = np.random.default_rng(0).integers((entities, 4, entities), size=(count, 3))
    return [(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in draws]


def parts(graph):
    return {fact: split for split in SPLITS for fact in graph.facts(split)}


def test_the_shares_hold_and_no_fact_is_lost():
    facts = random_facts(4000, 200)
    graph = load_graph(facts, valid_share=0.1, test_share=0.2)
    assert sorted(fact for split in SPLITS for fact in graph.facts(split)) == sorted(facts)
    assert len(graph.valid) / 4000 == pytest.approx(0.1, abs=0.02)
    assert len(graph.test) / 4000 == pytest.approx(0.2, abs=0.02)
    assert parts(load_graph(facts, seed=1)) != parts(load_graph(facts))


def test_a_grown_file_keeps_its_split_even_where_entities_were_rare():
    facts = [*random_facts(4000, 1500), ("e1", "new", "e2")]
    grown = parts(load_graph(facts))
    for count in (1000, 2500):
        old = parts(load_graph(facts[:count]))
        assert set(old.values()) == set(SPLITS)
        assert old.items() <= grown.items()


@pytest.mark.parametrize("times", [[()], [(2001,), (2002,), (None,)]])
def test_an_unordered_split_ignores_the_order_of_the_rows(times):
    facts = [(*fact, *times[row % len(times)]) for row, fact in enumerate(random_facts(2000, 1000))]
    facts += [(f"e{row}", f"rare{row}", f"e{row + 1}", *times[0]) for row in range(50)]
    graph = load_graph(facts, split="unordered")
    assert parts(graph) == parts(load_graph(sorted(facts, key=repr), split="unordered"))
    overlap = inspect_graph(graph)["overlap"]
    assert overlap["valid"]["facts_with_unseen"] == overlap["test"]["facts_with_unseen"] == 0


def test_growth_moves_only_the_facts_that_an_unordered_split_had_to_keep_in_training():
    facts = random_facts(3000, 1000)
    old, grown = (parts(load_graph(part, split="unordered")) for part in (facts[::2], facts))
    moved = [fact for fact in old if old[fact] != grown[fact]]
    trained = Counter(end for fact in old if old[fact] == "train" and fact not in moved for end in fact[::2])
    assert moved
    assert all(old[fact] == "train" and not (trained[fact[0]] and trained[fact[2]]) for fact in moved)


@pytest.mark.parametrize("kind", ["hash", "unordered"])
def test_training_has_every_held_out_entity_and_gives_no_fact_away(kind):
    facts = random_facts(2000, 1000)
    facts += [(tail, relation, head) for head, relation, tail in facts[:700]]
    facts += [(tail, "inverse", head) for head, _, tail in facts[700:1400]] + facts[1400:2000]
    report = inspect_graph(load_graph(facts, split=kind))
    for split in ("valid", "test"):
        assert report["facts"][split] > 50
        assert {key for key, count in report["overlap"][split].items() if count} == {"duplicates"}


def test_the_split_is_the_one_that_its_definition_gives():
    """Users' splits must not move between releases, so this repeats the hash in plain integers."""

    def mix(key):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            key = (key ^ key >> shift) * factor % 2**64
        return key

    def part(head, tail, year):
        digests = (hashlib.blake2b(f"3\0{id_}".encode(), digest_size=8).digest() for id_ in (head, tail))
        low, high = sorted(int.from_bytes(digest, "little") for digest in digests)
        draw = mix(mix(mix(low) ^ high) ^ int(year)) / 2**64
        return "test" if draw < 0.05 else "valid" if draw < 0.1 else "train"

    first = [(f"é{number}", "r", "hub", "1999") for number in range(20)]
    facts = [(f"é{a}", "r", f"é{b}", str(2000 + a % 3)) for a in range(20) for b in range(20)]
    expected = dict.fromkeys(first, "train") | {fact: part(fact[0], *fact[2:]) for fact in facts}
    assert parts(load_graph(first + facts, seed=3)) == expected


def test_a_split_by_time_puts_no_later_fact_in_training():
    facts = [(*fact, 2000 + row % 20) for row, fact in enumerate(random_facts(400, 30))]
    graph = load_graph([*facts, ("e1", "r1", "new", 2019), ("e1", "r1", "e2", None)], split="time")
    years = {split: {fact[3] for fact in graph.facts(split)} for split in SPLITS}
    assert years == {"train": {"", *map(str, range(2000, 2018))}, "valid": {"2018"}, "test": {"2019"}}
    with pytest.raises(KGFlatError, match="has no times"):
        load_graph(random_facts(400, 30), split="time")


@pytest.mark.parametrize(
    ("facts", "split", "cause"),
    [
        (random_facts(99, 10), None, "fewer than 100 facts"),
        ([(f"a{row}", "r", f"b{row}") for row in range(300)], None, "too few facts for each entity"),
        (
            [(*fact, 2000 + row % 2) for row, fact in enumerate(random_facts(300, 30))],
            "time",
            "distinct times",
        ),
    ],
)
def test_a_graph_too_small_to_split_trains_on_everything(caplog, facts, split, cause):
    assert len(load_graph(facts, split=split).train) == len(facts)
    assert "too small to split" in caplog.text
    assert cause in caplog.text


def test_training_on_everything(caplog):
    assert len(load_graph("world", split="none").train) == 2884 + 161 + 161
    assert len(load_graph(random_facts(300, 300), split="none").train) == 300
    assert not caplog.text


def test_a_graph_with_splits_keeps_them(make_folder):
    text = "\n".join(map("\t".join, random_facts(400, 30)))
    folder = make_folder({"train.tsv": text})
    assert not len(load_graph(folder).test)
    assert parts(load_graph(folder, split="hash")) == parts(load_graph(folder / "train.tsv"))
    assert (
        load_graph("world").content_hash == "b87c3bf6bfcdc727992e5ceb35b0199ffa24212f51c3973713be4b2f88a55ffc"
    )
