import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from kgflat.errors import KGFlatError
from kgflat.graph import EditSet, load_graph
from kgflat.graph.edits import NO_ANSWER, old_facts
from kgflat.graph.queries import among, examples_of, facts_of, firsts, turned

ARRAYS = ("train", "valid", "test", "train_locality", "test_locality", "withheld")
# Entities 0 to 9 are in training facts, and 10 to 13 are not.
CHAIN = load_graph([(f"e{number:02}", "r", f"e{number + 1:02}") for number in range(13)])
SOUND = EditSet(
    name="E-chain",
    task="edit",
    graph=replace(CHAIN, train=CHAIN.train[:9]),
    train=[[0, 0, 0, 5, 1]],
    valid=[[2, 1, 0, 6, 1]],
    test=[[3, 0, 0, 7, 4]],
    train_locality=[[7, 0, 0, 8]],
    test_locality=[[8, 0, 0, 9]],
    withheld=[[0, 0, 5, 0], [6, 0, 2, 0], [3, 0, 7, 0]],
    rebuilt=True,
    origin={"seed": 3},
)


def test_a_saved_set_reads_back(tmp_path):
    edits = replace(SOUND, valid=[])
    edits.save(tmp_path / "new" / "set")
    read = EditSet.read(tmp_path / "new" / "set", edits.graph)
    assert (read.label, read.task, read.origin) == ("E-chain (rebuilt)", "edit", {"seed": 3})
    assert read.content_hash() == edits.content_hash() != SOUND.content_hash()
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(read, name), getattr(edits, name))
        assert not getattr(read, name).flags.writeable


@pytest.mark.parametrize("name", ARRAYS)
def test_an_altered_array_is_refused(tmp_path, name):
    SOUND.save(tmp_path)
    arrays = safetensors.numpy.load_file(tmp_path / "edits.safetensors")
    safetensors.numpy.save_file(arrays | {name: arrays[name] + 1}, tmp_path / "edits.safetensors")
    with pytest.raises(KGFlatError, match="altered"):
        EditSet.read(tmp_path, SOUND.graph)


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 2}, "format version is 2"), ({"task": "add"}, "altered")]
)
def test_other_metadata_is_refused(tmp_path, change, message):
    SOUND.save(tmp_path)
    path = tmp_path / "edit-set.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(KGFlatError, match=message):
        EditSet.read(tmp_path, SOUND.graph)


@pytest.mark.parametrize("file", ["edit-set.json", "edits.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"{}", b"[]"])
def test_a_missing_or_broken_file_is_refused(tmp_path, file, content):
    SOUND.save(tmp_path)
    (tmp_path / file).unlink()
    if content is not None:
        (tmp_path / file).write_bytes(content)
    with pytest.raises(KGFlatError, match="cannot read the edit set"):
        EditSet.read(tmp_path, SOUND.graph)


def test_another_graph_is_refused(tmp_path):
    SOUND.save(tmp_path)
    with pytest.raises(KGFlatError, match="another graph"):
        EditSet.read(tmp_path, CHAIN)


@pytest.mark.parametrize(("first", "second"), [("train", "valid"), ("train", "test"), ("valid", "test")])
def test_overlapping_splits_are_found(first, second):
    def overlaps(task, this, that):
        return replace(SOUND, task=task, **{first: [[*this, -1]], second: [[*that, -1]]}).overlaps()

    shared = f"the {first} and {second} edits share a"
    assert overlaps("edit", [4, 0, 0, 9], [9, 1, 0, 4]) == [f"{shared} fact or a query"]
    assert overlaps("edit", [4, 0, 0, 9], [4, 0, 0, 8]) == [f"{shared} fact or a query"]
    assert overlaps("add", [10, 0, 0, 1], [4, 0, 0, 10]) == [f"{shared} new entity"]
    assert overlaps("edit", [10, 0, 0, 1], [4, 0, 0, 10]) == []
    assert overlaps("add", [10, 0, 0, 4], [4, 0, 0, 11]) == []


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, []),
        ({"valid": [], "train_locality": []}, []),
        ({"test": [[5, 1, 0, 4, 0]]}, ["an edit's new fact is a training fact"]),
        ({"test_locality": [[7, 0, 0, 2]]}, ["the training and test locality examples share a query"]),
        ({"train_locality": [[3, 0, 0, 4]]}, ["a locality example has an edit's query"]),
        ({"test_locality": [[0, 0, 0, 1]]}, ["a locality example has an edit's query"]),
    ],
)
def test_other_overlaps_are_found(change, found):
    assert replace(SOUND, **change).overlaps() == found


def test_old_facts_skip_edits_that_replace_nothing():
    edits = np.array([[2, 1, 0, 6, 1], [3, 0, 0, 7, NO_ANSWER], [1, 0, 0, 5, 2]])
    assert old_facts(edits).tolist() == [[1, 0, 2, 0]]


@pytest.mark.parametrize("sizes", [(0, 0), (0, 5), (5, 0), (1, 1), (80, 30)])
def test_among_and_firsts_agree_with_sets(sizes):
    rng = np.random.default_rng(0)
    rows, others = (rng.integers(-1, 3, (size, 3)) for size in sizes)
    tuples, known = list(map(tuple, rows.tolist())), set(map(tuple, others.tolist()))
    assert among(rows, others).tolist() == [row in known for row in tuples]
    assert firsts(rows).tolist() == [row not in set(tuples[:place]) for place, row in enumerate(tuples)]


@pytest.mark.parametrize("size", [0, 50])
def test_facts_of_and_turned_agree_with_tuples(size):
    edits = np.random.default_rng(0).integers(0, 6, (size, 5))
    facts = [[a, r // 2, e, t] if r % 2 else [e, r // 2, a, t] for e, r, t, a, _ in edits.tolist()]
    assert facts_of(edits).tolist() == facts_of(turned(edits)).tolist() == facts
    assert turned(turned(edits)).tolist() == edits[:, :4].tolist()
    both_ways = {*map(tuple, edits[:, :4].tolist()), *map(tuple, turned(edits).tolist())}
    assert both_ways == set(map(tuple, examples_of(facts_of(edits)).tolist()))
