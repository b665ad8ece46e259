import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import SPLITS, load_graph
from kgflat.graph.readers.published import is_published, read_published, write_published

ROWS = (*SPLITS, "train_locality", "test_locality")


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def stable(head, tail):
    return {"triple": [head, "near", tail], "process": [head, "near", "[MASK]"], "label": tail}


def edit(head, tail, wrong):
    return {"ori": [head, "in", tail], "cor": [head, "in", wrong], "label": tail}


def add(head, tail):
    return {"triples": [head, "in", tail], "label": tail, "head": 0}


# Neither list is sorted: z is entity 0, and "near" is relation 0.
EDIT = {
    "entity2text.txt": "z\tZürich\ny\tYork\nx\tXi'an\nw\tWien\nv\tVigo\nu\tUlm\n",
    "relations.txt": "near\nin\n",
    "relation2text.txt": "in\tlies in\nnear\tlies near\n",
    "train.jsonl": '{"ori": ["z", "in", "y"], "cor": ["z", "in", "x"], "process": ["z", "in", "[MASK]"],'
    ' "label": "y"}\n',
    "dev.jsonl": '{"ori": ["w", "in", "v"], "cor": ["u", "in", "v"], "process": ["[MASK]", "in", "v"],'
    ' "label": "w"}\n',
    "test.jsonl": jsonl(edit("x", "u", "z")),
    "stable.jsonl": jsonl(*map(stable, "zyxwvu", "yxwvuz", strict=True)),
}
ADD = EDIT | {
    "train.jsonl": '{"triples": ["z", "in", "y"], "label": "z", "head": 1}\n',
    "dev.jsonl": None,
    "test.jsonl": jsonl(add("x", "u")),
}


@pytest.fixture
def read(make_folder, tmp_path):
    def read(files, seed=0, name="FB15k237/EditKnowledge"):
        present = {file: text for file, text in files.items() if text is not None}
        return read_published(make_folder(present, f"{len(list(tmp_path.iterdir()))}/{name}"), seed)

    return read


def rows(edits):
    return {name: getattr(edits, name).tolist() for name in ROWS}


def large_add(pairs, stable_facts=30):
    """Entities s0, s1, ... are in stable facts, and n0, n1, ... are new."""
    ids = [f"{kind}{number}" for kind in "sn" for number in range(max(stable_facts, 100))]
    return ADD | {
        "entity2text.txt": "".join(f"{id_}\t{id_}\n" for id_ in ids),
        "train.jsonl": jsonl(*(add(*pair) | {"label": pair[0], "head": 1} for pair in pairs)),
        "test.jsonl": None,
        "stable.jsonl": jsonl(*(stable(f"s{number // 2}", f"s{number}") for number in range(stable_facts))),
    }


def test_an_edit_set(read, caplog):
    edits = read(EDIT)
    assert (edits.label, edits.task, edits.graph.name) == ("E-FB15k237", "edit", "FB15k237")
    assert (edits.graph.entities, edits.graph.relation_names) == (tuple("zyxwvu"), ("lies near", "lies in"))
    assert [rows(edits)[split] for split in SPLITS] == [
        [[0, 2, 0, 1, 2]],
        [[4, 3, 0, 3, 5]],
        [[2, 2, 0, 5, 0]],
    ]
    corrupted = {("z", "in", "x"), ("u", "in", "v"), ("x", "in", "z")}
    assert set(edits.graph.facts("train")) == corrupted | set(
        zip("zyxwvu", ["near"] * 6, "yxwvuz", strict=True)
    )
    assert edits.withheld.tolist() == [[0, 1, 1, 0], [2, 1, 5, 0], [3, 1, 4, 0]]
    assert (len(edits.train_locality), len(edits.test_locality)) == (3, 3)
    assert (edits.overlaps(), edits.origin["left_out"], caplog.messages) == ([], {}, [])


def test_the_folder_is_recognised_and_names_the_set(make_folder, monkeypatch):
    folder = make_folder(EDIT, "WN18RR/EditKnowledge")
    assert is_published(folder)
    assert not is_published(folder.parent)
    monkeypatch.chdir(folder)
    assert read_published(Path()).name == "E-WN18RR"
    assert read_published(make_folder(EDIT, "mine")).name == "mine"


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"triples": [["z", "in", "y"]]},
        {"triples": "z\tin\ty"},
        {"triples": ["Zürich", "lies in", "York"], "label": "Zürich"},
        {"head": True},
        {"head": "1", "label": ["z"]},
        {"head": None},
        {"label": None, "rank": 7},
    ],
)
def test_every_reading_of_an_add_record(read, change):
    files = ADD | {"train.jsonl": jsonl(json.loads(ADD["train.jsonl"]) | change)}
    edits = read(files, name="WN18RR/AddKnowledge")
    assert (edits.label, edits.task) == ("A-WN18RR", "add")
    assert [rows(edits)[split] for split in SPLITS] == [[[1, 3, 0, 0, -1]], [], [[2, 2, 0, 5, -1]]]


@pytest.mark.parametrize("process", [["[MASK]", "in", "z"], "[MASK] lies in Zürich"])
def test_the_mask_gives_a_loop_its_direction(read, process):
    files = EDIT | {"train.jsonl": jsonl(edit("z", "z", "z") | {"process": process})}
    assert read(files).train.tolist() == [[0, 3, 0, 0, -1]]


def test_long_texts_set_the_order(read, caplog):
    long = {"entity2textlong.txt": "".join(f"{id_}\tabout {id_}\n" for id_ in "uvxyz")}
    graph = read(EDIT | long | {"entity2text.txt": "unused\tU\n" + EDIT["entity2text.txt"]}).graph
    assert graph.entities == tuple("uvxyzw")
    assert "names of unlisted ids: 1; 1 ids, such as 'w', have only a name" in caplog.text
    assert (graph.entity_names[0], graph.entity_descriptions[::5]) == ("Ulm", ("about u", ""))
    graph = read(EDIT | {"entity2textlong.txt": EDIT["entity2text.txt"], "entity2text.txt": None}).graph
    assert (graph.entity_names[0], graph.entity_descriptions[0]) == ("z", "Zürich")


def test_files_saved_on_windows_read_the_same(read):
    saved = read({file: "\ufeff" + text.replace("\n", " \r\n\r\n") for file, text in EDIT.items()})
    assert saved.content_hash() == read(EDIT).content_hash()


def test_overlapping_rows_yield_and_are_counted(read, caplog):
    more = {
        "train.jsonl": jsonl(edit("x", "y", "w"), edit("w", "v", "z")),
        "dev.jsonl": EDIT["test.jsonl"],
        "stable.jsonl": jsonl(stable("z", "y"), {"triple": ["x", "in", "u"], "label": "x"}),
    }
    edits = read(EDIT | {file: EDIT[file] + text for file, text in more.items()})
    assert (rows(edits), edits.overlaps()) == (rows(read(EDIT)), [])
    assert edits.origin["left_out"] == {
        "training facts that are an edit's true fact": 1,
        "valid edits that overlap held-out ones": 1,
        "train edits that overlap held-out ones": 2,
        "repeated stable records": 1,
        "stable records with an edit's query or fact": 1,
    }
    (warning,) = caplog.messages
    assert "left out train edits that overlap held-out ones: 2" in warning


@pytest.mark.parametrize("test_file", ["missing", "empty", "a copy"])
def test_an_add_set_without_test_edits_is_split_by_new_entity(read, test_file):
    files = large_add([(f"n{number // 2}", f"s{number}") for number in range(24)])
    files["test.jsonl"] = {"missing": None, "empty": "", "a copy": files["train.jsonl"]}[test_file]
    edits = read(files)
    assert ([len(edits.split(split)) for split in SPLITS], edits.overlaps()) == ([12, 6, 6], [])
    assert rows(edits) == rows(read(files))
    assert rows(edits)["test"] != rows(read(files, seed=1))["test"]


def test_edits_that_all_share_a_new_entity_are_split_and_reported(read, caplog):
    edits = read(large_add([("n0", f"s{number}") for number in range(20)]))
    assert [len(edits.split(split)) for split in SPLITS] == [10, 5, 5]
    assert edits.origin["overlaps"] == edits.overlaps()
    assert "the train and test edits share a new entity" in caplog.text


def test_two_thousand_locality_queries_are_held_out(read):
    edits = read(large_add([(f"n{number}", f"s{number}") for number in range(4)], stable_facts=6300))
    assert (len(edits.test_locality), edits.overlaps()) == (2000, [])
    assert len(edits.train_locality) + sum(edits.origin["left_out"].values()) == 4300


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("dev.jsonl", '\n{"ori": [', r"dev.jsonl, line 2: expected one JSON object a line"),
        ("dev.jsonl", "[]", r"dev.jsonl, line 1: expected one JSON object a line"),
        ("dev.jsonl", "é".encode("latin-1"), r"dev.jsonl, line 1: this is not UTF-8"),
        ("dev.jsonl", jsonl(add("z", "y")), r"dev.jsonl, line 1: the record lacks 'ori'"),
        ("train.jsonl", "{}", r"train.jsonl, line 1: the record has neither"),
        ("train.jsonl", jsonl(add("z", "y") | {"head": 2}), r"line 1: 'head' must be 0 or 1"),
        ("train.jsonl", jsonl(add("z", "y") | {"head": 1}), r"line 1: 'label', 'head' disagree"),
        ("train.jsonl", jsonl({"triples": [["z", "in", "y"]] * 3}), r"line 1: 'triples' must be one"),
        ("test.jsonl", jsonl(edit("z", "q", "x")), r"line 1: 'q' is neither an id nor a unique name"),
        ("test.jsonl", jsonl(edit("z", None, "x")), r"line 1: expected an id, but found 'null'"),
        ("test.jsonl", jsonl(edit("z", "y", "x") | {"label": "x"}), r"line 1: the label 'x' is not"),
        ("test.jsonl", jsonl(edit("z", "y", "x") | {"cor": ["y", "in", "z"]}), r"line 1: 'cor' must differ"),
        ("test.jsonl", None, r"test.jsonl gives no test edits"),
        ("stable.jsonl", None, r"cannot read .*stable.jsonl"),
        ("stable.jsonl", jsonl(stable("z", "y")), r"stable.jsonl needs at least 2"),
        ("stable.jsonl", jsonl({"triple": ["z", "in", "z"], "label": "z"}), r"line 1: .* does not say"),
        ("entity2text.txt", None, r"needs entity2textlong.txt or entity2text.txt"),
        ("entity2text.txt", "z\ta\nz\tb\n", r"line 2: 'z' is already on line 1"),
        ("entity2text.txt", "id\ttext\nz\ta\n", r"line 1: 'id' looks like a header"),
        ("entity2textlong.txt", "Zürich\tz\n", r"entity2text.txt shares no id with entity2textlong.txt"),
        ("entity2text.txt", "Cities\t\nz\ta\n", r"line 1: 'Cities' looks like a header or a title"),
        ("relations.txt", "", r"relations.txt is empty"),
        ("train.jsonl", "", r"train.jsonl is empty"),
        ("kgflat.json", '{"name": "a", "rebuilt": "no"}', r"kgflat.json: .*'rebuilt' is a bool"),
        ("kgflat.json", "{\n\nname}", r"kgflat.json, line 3: this is not JSON"),
    ],
)
def test_bad_input_gets_one_line(read, file, content, message):
    with pytest.raises(KGFlatError, match=message) as caught:
        read(EDIT | {file: content})
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize("files", [EDIT, ADD, large_add([("n0", f"s{number}") for number in range(8)])])
def test_a_written_set_reads_back_whatever_the_seed(read, tmp_path, files, rebuilt):
    edits = replace(read(files), rebuilt=rebuilt)
    described = ("", *(f"about\u2028{name}" for name in edits.graph.entity_names[1:]))
    edits = replace(edits, graph=replace(edits.graph, entity_descriptions=described))
    write_published(edits, tmp_path / "out")
    again = read_published(tmp_path / "out", seed=5)
    assert (again.label, again.origin, rows(again)) == (edits.label, edits.origin, rows(edits))
    assert again.graph.entity_descriptions == described


def test_the_writer_follows_the_layout_and_its_marker_must_stay(read, tmp_path):
    write_published(read(EDIT), tmp_path / "out")
    for file in EDIT.keys() - {"stable.jsonl", "test.jsonl", "relation2text.txt"}:
        assert (tmp_path / "out" / file).read_text(encoding="utf-8") == EDIT[file]
    with pytest.raises(KGFlatError, match="is not empty"):
        write_published(read(EDIT), tmp_path / "out")
    (tmp_path / "out" / "kgflat.json").unlink()
    with pytest.raises(KGFlatError, match=r"kgflat\.json is missing"):
        read_published(tmp_path / "out")


def test_the_writer_refuses_what_the_layout_cannot_hold(read, tmp_path):
    edits = read(EDIT)
    for message, change in {
        "times": {"graph": load_graph([("a", "r", "b", "2014-01-01")])},
        "line break": {"graph": replace(edits.graph, relation_names=("a\nb", "c"))},
        "no place for an old answer": {"task": "add"},
        "also its new one": {"test": np.array([[2, 2, 0, 5, 5]])},
        "needs both": {"train_locality": [], "test_locality": []},
    }.items():
        with pytest.raises(KGFlatError, match=message):
            write_published(replace(edits, **change), tmp_path / "out")
    assert not (tmp_path / "out").exists()
