"""A search that ran out of nodes says so, wherever its result goes."""

import json

import polars as pl
import pytest

import kgflat
from kgflat.cli.commands import main
from kgflat.search import Search


def test_an_evaluation_counts_the_open_ranks_and_still_bounds_the_mrr(build, tmp_path):
    model = build()
    exact = kgflat.evaluate(model, rank_cap=None)
    model.search = Search(node_budget=1)
    bounded = kgflat.evaluate(model, rank_cap=None, ranks_file=tmp_path / "ranks")
    assert exact["inexact_queries"] == 0 < bounded["inexact_queries"]
    assert (tmp_path / "ranks").read_text().count('"exact": false') == bounded["inexact_queries"]
    for part in (lambda report: report, lambda report: report["by_direction"]["head"]):
        assert part(bounded)["mrr"] < part(exact)["mrr"] < part(bounded)["mrr_upper_bound"]


def test_a_report_says_so_too(build, tmp_path):
    build(search=Search(node_budget=1)).save(tmp_path)
    assert "The node budget left" in kgflat.write_report(tmp_path).read_text()


def test_predictions_and_commands_say_when_they_are_not_exact(build, tmp_path, capsys, caplog):
    model, queries = build(), [(f"e{index}", "r0", None) for index in range(10)]
    exact = model.predict_batch(queries, k=2, include_known=False)
    assert all(found.exact for found in exact)
    assert not caplog.text
    model.save(tmp_path)
    model.search = Search(node_budget=1)
    bounded = model.predict_batch(queries, k=2, include_known=False)
    assert all(len(found) == 2 for found in bounded)
    head = next(query[0] for query, found in zip(queries, bounded, strict=True) if not found.exact)
    assert "not exact" in caplog.text

    options = ["--run", str(tmp_path), "--node-budget", "1"]
    assert not main(
        ["predict", *options, "--head", head, "--relation=r0", "-k2", "--exclude-known", "--json"]
    )
    assert [row["exact"] for row in json.loads(capsys.readouterr().out)] == [False, False]
    assert not main(["validate", *options])
    assert "Not exact: the node budget left" in capsys.readouterr().out


@pytest.mark.parametrize("search", [Search(), Search(node_budget=1), Search("beam")])
def test_suggestions_and_written_rows_say_so_too(build, tmp_path, monkeypatch, capsys, caplog, search):
    monkeypatch.chdir(tmp_path)
    model, exact = build(search=search), search == Search()
    model.save("run")
    found = model.suggest(2, max_queries=60)
    assert (found.exact, "Not exact" not in found._repr_html_()) == (exact, exact)
    assert ("not exact" in caplog.text) == bool(search.node_budget)

    queries = [(f"e{index}", "r0", None) for index in range(10)]
    (tmp_path / "q.csv").write_text("".join(f"{head},r0\n" for head, *_ in queries) + "e0,r0,e1")
    marks = [answers.exact for answers in model.predict_batch(queries, k=2, include_known=False)]
    for command, expected in (
        ("suggest --max-queries 60", [exact] * 2),
        ("predict --queries q.csv --exclude-known", [mark for mark in marks for _ in range(2)] + [True]),
    ):
        printed = []
        for ending in ("", "--out a.csv", "--json"):
            assert not main(f"{command} --run run -k 2 {ending}".split())
            printed.append(capsys.readouterr().out)
        assert ["Not exact" not in text for text in printed[:2]] == [exact] * 2
        assert pl.read_csv("a.csv")["exact"].to_list() == expected
        assert [row.get("exact", True) for row in json.loads(printed[2])] == expected
