import copy
import dataclasses
import datetime
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kgflat.errors import KGFlatError
from kgflat.graph import SPLITS, Graph, Timeline, load_graph, read_saved_graph, save_graph


@pytest.fixture
def graph():
    return Graph(
        name="places",
        entities=("Q1", "Q2", "Q3", "Q4", "Q5", "Q6"),
        entity_names=("Paris", "Paris", "Turkey", "turkey", "Q1", "São Paulo"),
        entity_descriptions=("in France", "in Texas", "", "a bird\u2028\x00", "", ""),
        relations=("P1",),
        relation_names=("twin of",),
        train=np.array([[0, 0, 1, 0], [0, 0, 1, 0]]),
        valid=np.array([[2, 0, 3, 0]]),
        test=np.empty((0, 4)),
    )


@pytest.fixture
def temporal():
    return load_graph([("a", "met", "b", "May-13"), ("b", "met", "a", "Feb-02")])


def test_a_graph_and_its_copies_are_immutable(graph):
    for each in (graph, copy.deepcopy(graph)):
        with pytest.raises(ValueError, match="read-only"):
            each.train[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.name = "other"


def test_splits_come_back_as_ids(graph):
    assert graph.facts("valid") == [("Q3", "P1", "Q4")]
    assert graph.facts("test") == []
    assert graph.test.dtype == np.int64
    assert repr(graph) == "Graph('places', entities=6, relations=1, train=2, valid=1, test=0)"
    with pytest.raises(KGFlatError, match="'dev'; choose from train, valid, test"):
        graph.split("dev")


@pytest.mark.parametrize(
    ("text", "index"), [("Q1", 0), ("Turkey", 2), ("turkey", 3), ("SÃO PAULO", 5), ("Sa\u0303o\xa0Paulo", 5)]
)
def test_ids_win_over_names_and_exact_names_over_other_cases(graph, text, index):
    assert graph.entity_index(text) == index


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Paris", r"ambiguous.*'Q1' \('in France'\), 'Q2' \('in Texas'\)"),
        ("TURKEY", "ambiguous.*'Q3', 'Q4'"),
        ("Pariss", "unknown entity 'Pariss'; did you mean 'Paris'"),
        ("Par", "unknown entity 'Par'"),
        ("Paris\x00\n!", "unknown entity"),
        ("", "unknown entity ''$"),
    ],
)
def test_a_failed_lookup_says_what_to_try(graph, text, message):
    with pytest.raises(KGFlatError, match=message) as caught:
        graph.entity_index(text)
    assert "\n" not in str(caught.value)


def test_encode_takes_ids_and_names(graph):
    assert graph.encode([("Turkey", "Twin Of", "Q2")]).tolist() == [[2, 0, 1, 0]]
    assert graph.encode([]).shape == (0, 4)
    with pytest.raises(KGFlatError, match="a fact is"):
        graph.encode(("Q1x", "P1", "Q2"))


def test_times_belong_to_temporal_graphs_only(graph, temporal):
    assert graph.tick(None) == 0
    with pytest.raises(KGFlatError, match="has no times"):
        graph.tick(0)
    with pytest.raises(KGFlatError, match="give a time, such as May-13"):
        temporal.encode([("a", "met", "b")])
    assert temporal.encode(temporal.facts("train")).tolist() == temporal.train.tolist()


def test_ticks_are_days(temporal):
    tick = temporal.tick("May-13")
    assert temporal.tick("2014-05-13") == temporal.tick(datetime.date(2014, 5, 13)) == tick
    assert temporal.tick(datetime.datetime(2014, 5, 13)) == Timeline("date").parse("2014-05-13") == tick
    assert temporal.tick("jun-1") - tick == 19
    assert temporal.timeline.format(tick + 19) == "Jun-01"
    assert temporal.timeline.format(tick + 365) == "2015-05-13"


def test_integer_times_are_their_own_ticks():
    assert [Timeline("integer").parse(year) for year in (2014, "-44")] == [2014, -44]


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("month-day", "Feb-29"),
        ("month-day", "Mai-01"),
        ("date", "2014"),
        ("date", "01/02/2014"),
        ("date", "2014-05-13 10:30"),
        ("integer", "0.93"),
        ("integer", "9" * 19),
    ],
)
def test_invalid_times_are_refused(form, text):
    with pytest.raises(KGFlatError, match=f"'{text}' is not a time"):
        Timeline(form).parse(text)


def test_saving_loses_nothing(graph, temporal, tmp_path):
    for original in (dataclasses.replace(graph, directions=("tail",)), temporal):
        save_graph(original, tmp_path / "run" / "model" / "graph")
        for loaded in (read_saved_graph(tmp_path / "run" / "model" / "graph"), load_graph(tmp_path / "run")):
            for field in dataclasses.fields(Graph):
                ours, theirs = getattr(original, field.name), getattr(loaded, field.name)
                assert np.array_equal(ours, theirs) if field.name in SPLITS else ours == theirs


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("graph.json", "{", "cannot read the graph"),
        ("graph.json", '{"format_version": 99}', "version is 99"),
        ("graph.json", '{"format_version": 1}', "lacks 'name'"),
        ("facts.safetensors", "", "cannot read the graph"),
    ],
)
def test_a_damaged_saved_graph_is_refused(graph, tmp_path, file, content, message):
    save_graph(graph, tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(KGFlatError, match=message):
        read_saved_graph(tmp_path)


@pytest.mark.parametrize("change", [{"entity_names": ("one",)}, {"test": np.array([[0, 0, 6, 0]])}])
def test_a_saved_graph_whose_parts_disagree_is_refused(graph, tmp_path, change):
    save_graph(dataclasses.replace(graph, **change), tmp_path)
    with pytest.raises(KGFlatError, match="cannot read the graph saved in"):
        read_saved_graph(tmp_path)


def test_version_2_holds_undated_facts(tmp_path):
    graph = load_graph([("a", "r", "b", 2001), ("b", "r", "a", None)])
    save_graph(graph, tmp_path)
    assert json.loads((tmp_path / "graph.json").read_text()) == {
        "format_version": 2,
        "undated": 2000,
        "name": "facts",
        "timeline": "integer",
        "entities": ["a", "b"],
        "entity_names": ["a", "b"],
        "entity_descriptions": ["", ""],
        "relations": ["r"],
        "relation_names": ["r"],
        "directions": ["tail", "head"],
    }
    assert read_saved_graph(tmp_path).facts("train") == [("a", "r", "b", "2001"), ("b", "r", "a", "")]
    assert graph.content_hash != load_graph([("a", "r", "b", 2001), ("b", "r", "a", 2000)]).content_hash


def test_loading_a_graph_imports_nothing_heavy():
    code = (
        "import sys, kgflat.graph; assert 'polars' not in sys.modules; kgflat.graph.load_graph('world');"
        "assert not {'torch', 'pooch', 'pandas', 'pyoxigraph', 'rapidfuzz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_a_stored_graph_of_version_2_still_opens():
    graph = read_saved_graph(Path(__file__).parents[1] / "fixtures" / "graph-format-2")
    assert graph.facts("train") == [("a", "r", "b", "2001"), ("b", "r", "a", "")]


def test_a_notebook_shows_the_sizes_and_first_facts_as_text():
    shown = load_graph([("a", "r", "<b>x</b> y", 2001)])._repr_html_()
    assert "&lt;b&gt;x" in shown
    assert ">2001<" in shown
