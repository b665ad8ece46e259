import math

import kgflat
from kgeditor.building import builder
from kgeditor.cli import main


def test_loops_missing_dates_unseen_entities_and_long_descriptions_train(backbone, tmp_path):
    files = {
        "train.csv": "a,r,a,2014-05-13\na,r,b,\nb,r,c,2014-05-20\nc,r,a,2014-06-01\n",
        "test.csv": "a,r,new,2014-06-02\nc,r,c,\n",
        "entity2textlong.txt": "a\t" + "very long " * 20_000,
    }
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    kgflat.fit(tmp_path, tmp_path / "run", backbone=backbone, max_steps=2)
    model = kgflat.load(tmp_path / "run")
    assert [each.entity for each in model.predict(head="a", relation="r", k=4) if each.known] == ["b"]
    assert all(map(math.isfinite, model.score(model.graph.facts("test"))))
    report = kgflat.evaluate(model, split="test")
    assert (report["queries"], report["skipped_facts"]) == (4, 0)


def test_a_build_types_its_reading_options(tmp_path, monkeypatch, capsys):
    (tmp_path / "facts.csv").write_text("x,y,z,date\na,r,b,01/02/2024\n")
    seen = []

    def stop(graph, *_):
        seen.extend(graph.facts("train"))
        raise kgflat.KGFlatError("stopped")

    monkeypatch.setattr(builder, "_rebuild", stop)
    command = ["build", f"--data.graph={tmp_path / 'facts.csv'}", "--task=add", f"--out={tmp_path / 'run'}"]
    options = {
        "header": "1",
        "day_first": "false",
        "test_share": "0.1",
        "columns": "1,2,3,4",
        "split": "none",
    }
    main([*command, *(part for name, text in options.items() for part in (f"--data.read.{name}", text))])
    assert seen == [("a", "r", "b", "2024-01-02")]
    assert main([*command, "--data.read.header=first"]) == 2
    assert "data.read.header" in capsys.readouterr().err
