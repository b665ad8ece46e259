"""`kgflat predict --queries`."""

import csv
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from tiny import random_graph

import kgflat
from kgflat import KGFlatError
from kgflat.cli import main
from kgflat.cli.query_file import read_queries
from kgflat.graph import Timeline
from kgflat.graph.options import ReadOptions

GRAPH = replace(
    random_graph(),
    entities=("007", "NA", "=1+1", "Washington, D.C.", "head", "tail", *(f"e{i}" for i in range(6, 40))),
)
QUERIES = [("007", "r0", None, None), (None, "r1", "NA", None), ("Washington, D.C.", None, "=1+1", None)]


@pytest.fixture
def read(tmp_path):
    def read(text, name="queries.csv", graph=GRAPH, time=None, **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_queries(tmp_path / name, graph, ReadOptions(**options), time)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", 'head,relation,tail\n007,r0,\n,r1,NA\n"Washington, D.C.",,=1+1\n'),
        ("q.csv", '007,r0\n?,r1,NA\n"Washington, D.C.",?,=1+1'),
        ("q.tsv", "007\tr0\t\n\tr1\tNA\nWashington, D.C.\t\t=1+1\n"),
        (
            "q.csv",
            "\ufeffMy queries;;;\r\n\r\nObject;Note;Subject;Predicate\r\n;a;007;r0\r\n;;;\r\nNA;b;;r1\r\n"
            "=1+1;c;Washington, D.C.;\r\n",
        ),
        (
            "q.jsonl",
            '{"head": "007", "relation": "r0"}\n{"head": null, "relation": "r1", "tail": "NA"}\n'
            '{"head": "Washington, D.C.", "tail": "=1+1"}\n',
        ),
    ],
)
def test_files_as_people_save_them_give_the_same_queries(read, name, text):
    assert read(text, name) == QUERIES


def test_a_column_may_be_left_out_and_a_query_is_never_taken_for_a_header(read):
    assert read("tail,head\nNA,007\n") == [("007", None, "NA", None)]
    assert read("head,link,tail\n007,r0,\n") == read("head,relation,id\n007,r0,NA\n") == QUERIES[:1]
    assert read("head,r0,tail\n") == [("head", "r0", "tail", None)]


def test_times_are_read_in_any_spelling_and_never_guessed(read):
    graph = replace(GRAPH, timeline=Timeline("date"), train=GRAPH.train + np.array([0, 0, 0, 730000]))
    text = "head,relation,date\n007,r0,01/02/2024\n007,r1,\n"
    found = read(text, graph=graph, time="2020-05-06", day_first=True)
    assert [query.time for query in found] == ["2024-02-01", "2020-05-06"]
    with pytest.raises(KGFlatError, match=r"line 2.*day_first"):
        read(text, graph=graph)
    with pytest.raises(KGFlatError, match=r"line 3.*give a time"):
        read(text, graph=graph, day_first=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("head,relation,tail\n007,r0,\n\ne77,r0,\n", "line 4: unknown entity 'e77'"),
        ("head,relation,tail\n007,,\n", "line 2: .* no relation or tail"),
        ("head,relation\nWashington, D.C.,r0\n", "line 2: more cells than the header"),
        ("drug,effect,gene\n007,r0,\n", "line 1: .*if this is a header"),
        ("007,r0,\nhead,relation,tail\n", "line 2: unknown relation"),
        ("head,head,relation\n007,NA,r0\n", "each at most once"),
        ("head,relation,target,source\n007,r0,,NA\n", "both 'source' and 'head'"),
        ("head,tail,link\n007,NA,r0\n", "name the columns"),
        ("007 r0 ?\nNA r1 ?\n", "line 1: .*`separator`"),
        ("head,relation,tail\n", "no queries"),
        ('007,"r0\nNA,r1"\n', "line 1: a quote joins"),
        ('007,r0,,"urgent\nNA,r1\n?,r1,NA,12"\n', "line 1: a quote joins.* line 3"),
        ('head,relation,tail,id\n007,r0,,"a\n,r1,NA"\n', "line 2: a quote joins"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(read, text, cause):
    with pytest.raises(KGFlatError, match=cause):
        read(text)


def test_answers_equal_pythons_in_every_format_and_a_formula_stays_text(build, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    build(GRAPH).save("run")
    model, fact = kgflat.load("run"), GRAPH.facts("train")[0]
    rows = [query[:3] for query in QUERIES] + [fact]
    pl.DataFrame(rows, schema=["head", "relation", "tail"], orient="row").write_parquet("q.parquet")
    command = ["predict", "--run", "run", "--queries", "q.parquet", "-k", "2"]
    for suffix in ("csv", "jsonl", "parquet"):
        assert main([*command, "--out", f"a.{suffix}"]) == 0
    capsys.readouterr()
    main([*command, "--json"])
    records = json.loads(capsys.readouterr().out)
    assert records == pl.read_parquet("a.parquet").to_dicts() == pl.read_ndjson("a.jsonl").to_dicts()

    expected = [*model.predict_batch(QUERIES[:2], k=2), model.predict_relations(*QUERIES[2][:3:2], k=2)]
    assert [(each["query"], each["rank"], each[each["asked"]], each["score"]) for each in records[:-1]] == [
        (query, rank, answer[0], answer.score)
        for query, answers in enumerate(expected, 1)
        for rank, answer in enumerate(answers, 1)
    ]
    assert (records[-1]["known"], records[-1]["score"]) == (True, model.score([fact])[0])
    cells = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert (records[4]["tail"], cells[4]["tail"], float(cells[4]["score"])) == (
        "=1+1",
        "'=1+1",
        records[4]["score"],
    )
    main(command)
    assert capsys.readouterr().out.splitlines()[-1].split()[:2] == ["4", "fact"]

    # Neither the queries nor earlier answers are lost to a mistake.
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert main([*command, "--out", "./q.parquet"]) == main([*command, "-k", "0", "--out", "a.csv"]) == 2
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.*")}
