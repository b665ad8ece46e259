"""The HTML report."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from tiny import random_graph

import kgeditor
import kgflat
from kgflat.cli import main
from kgflat.report import ranking, stored

MARKUP = "<img src=x onerror=alert(1)> $x$ {{ 7*7 }}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_a_report_stands_alone_and_has_the_figures_of_evaluate(world_run, tmp_path, capsys):
    out = tmp_path / "world.html"
    assert main(["report", "--run", str(world_run), "--out", str(out), "--limit", "40"]) == 0
    assert capsys.readouterr().out == f"Wrote {out}\n"
    page, expected = Page(out), kgflat.evaluate(kgflat.load(world_run), limit=40)
    assert f"Model {expected['mrr']:.3f} ±{expected['mrr_se']:.3f}" in page.text
    assert f"Evidence alone {expected['evidence_alone']['mrr']:.3f}" in page.text
    assert page.tags.count("svg") == 4
    assert all(link.startswith("#") for link in page.links)
    assert not {"script", "link"} & set(page.tags)
    assert "Editing" not in page.text


def test_breakdowns_and_errors_agree_with_the_model(build):
    model = build(random_graph(temporal=True, facts=200))
    graph, expected = model.graph, kgflat.evaluate(model)
    found = ranking.results(model, "test", None, 0, progress=False)
    for key in ("by_relation", "by_direction"):
        assert found.model[key] == expected[key]
        assert found.evidence[key] == expected["evidence_alone"][key] != expected[key]
    degrees = [(graph.train[:, [0, 2]] == end).sum() for end in graph.test[:, [0, 2]].ravel()]
    assert found.model["by_query_degree"]["4-7"]["queries"] == sum(4 <= degree <= 7 for degree in degrees)

    assert [each.rank for each in found.mistakes] == sorted(
        (each.rank for each in found.mistakes), reverse=True
    )
    worst = found.mistakes[0]
    query = {"tail" if worst.asks_head else "head": graph.entities[worst.entity], "time": worst.tick}
    answers = model.predict(relation=graph.relations[worst.relation], k=40, include_known=False, **query)
    scores = {graph.entity_index(each.entity): each.score for each in answers}
    assert worst.odds == pytest.approx(np.exp(scores[worst.preferred] - scores[worst.answer]), rel=1e-3)
    assert worst.odds > 1


def test_edits_and_editors_are_shown_and_users_text_stays_text(build, tmp_path):
    graph = random_graph()
    names = tuple(f"{index} {MARKUP}" for index in range(40))
    model = build(replace(graph, name=MARKUP, entity_names=names, relation_names=names[:3]))
    kgeditor.Editor(model, progress=False).add("e0", "r0", "e1", note=f"note {MARKUP}")
    model.save(run := tmp_path / "run")
    (log := run / "editors" / "mine" / "logs" / "version_0").mkdir(parents=True)
    (log / "metrics.csv").write_text("step,train/cross_entropy,train/kl\n9,2.5,0.1\n19,1.5,0.2\n")
    scores = dict.fromkeys(["succ@3", "rk@3", "reworded_succ@1", "er_roc", "rk_roc"]) | {"succ@1": 0.875}
    scores |= {"split": "test", "edits": 8, "batch_size": 2, "protocol": "filtered", "ms_per_edit": 12.0}
    scores |= {"standard_errors": {"succ@1": 0.117}, "base_model_hash": "another"}
    (run / "editors" / "mine" / "test.json").write_text(json.dumps(scores))
    page = Page(kgflat.write_report(run, limit=10, progress=False))
    assert "img" not in page.tags
    assert all(part in page.text for part in (f"model of {MARKUP}", f"note {MARKUP}", f"head: 0 {MARKUP}"))
    assert re.search(r"mine measured on an earlier model 8 test .* 0\.875 ±0\.117", page.text)
    assert all(part in page.text for part in ("no CSV log", "Loss on the edits"))

    (run / "editors" / "mine" / "test.json").write_text("{")
    with pytest.raises(kgflat.KGFlatError, match="damaged"):
        kgflat.write_report(run)


@pytest.mark.parametrize(
    ("valid", "said"), [(3, "Results on the validation facts"), (0, "no held-out facts")]
)
def test_a_graph_without_test_facts_gets_a_report(build_masked, tmp_path, valid, said):
    graph = random_graph()
    build_masked(replace(graph, valid=graph.valid[:valid], test=graph.test[:0])).save(tmp_path / "run")
    text = Page(kgflat.write_report(tmp_path / "run", progress=False)).text
    assert said in text
    assert "Evidence" not in text


def test_curves_join_a_resumed_training_but_no_older_one_and_no_line_that_was_cut(tmp_path):
    logs = {8: "0,,0.1\n9,7,\n", 9: "0,,0.5\n9,3,\n19,8,\n29,8", 10: "19,2,\n29,1,\n39,0"}
    for version, rows in logs.items():
        (log := tmp_path / "logs" / f"version_{version}").mkdir(parents=True)
        (log / "metrics.csv").write_text("step,train/loss,val/mrr\n" + rows)
    curves = stored.curves(tmp_path)
    assert (list(curves["train/loss"].items()), curves["val/mrr"]) == ([(9, 3), (19, 2), (29, 1)], {0: 0.5})
