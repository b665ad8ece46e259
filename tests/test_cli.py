"""The command line: results on standard output, and a mistake in one line."""

import json
import subprocess
import sys
from dataclasses import fields, replace

import pytest
import yaml

import kgflat
from kgflat.cli import main
from kgflat.graph import inspect_graph
from kgflat.graph.options import ReadOptions


@pytest.fixture
def run(capsys, world_run, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command):
        status = main(command.format(run=world_run, backbone=backbone).split())
        return status, *capsys.readouterr()

    return run


def test_fit_prints_only_its_result_and_shows_progress(run, tmp_path):
    (tmp_path / "facts.tsv").write_text("Oslo\tin\tNorway\nBergen\tin\tNorway\n")
    status, out, err = run(
        "fit --data.graph facts.tsv --out new --model.backbone {backbone} --trainer.max_steps 2"
    )
    assert (status, out) == (
        0,
        "Saved new: the last model, at step 2, since there was nothing to validate on.\n",
    )
    assert "Reader: 100%" in err
    assert "Network: 100%" in err


def test_print_config_resolves_interpolation_after_overrides(run, tmp_path, capsys):
    (tmp_path / "linked.yaml").write_text("model:\n  warmup_steps: ${data.batch_size}\n")
    with pytest.raises(SystemExit):
        run("fit --config linked.yaml --data.batch_size 9 --print_config")
    assert yaml.safe_load(capsys.readouterr().out)["model"]["warmup_steps"] == 9


@pytest.mark.parametrize(("command", "split"), [("test", "test"), ("validate", "valid")])
def test_evaluation_equals_pythons(run, world_run, tmp_path, command, split):
    _, out, _ = run(
        f"{command} --run {{run}} --limit 12 --rank-cap none --direction tail --ranks r.jsonl --json"
    )
    expected = kgflat.evaluate(kgflat.load(world_run), None, split, limit=12, rank_cap=None, direction="tail")
    assert json.loads(out) == expected
    assert len((tmp_path / "r.jsonl").read_text().splitlines()) == 12


def test_a_report_shows_the_evidence_the_cap_and_the_error(run):
    _, out, _ = run("test --run {run} --limit 30 --by-relation")
    assert all(part in out for part in ("whole model", "evidence alone", "past 40", "±", "neighbour"))


def test_predict_lists_answers_or_scores_a_fact(run, tmp_path):
    query = "predict --run {run} --head Indonesia --relation capital"
    assert run(f"{query} -k 1")[1].splitlines()[-1].split() == ["0.8000", "-0.223", "known", "Jakarta"]
    assert json.loads(run(f"{query} --tail Jakarta --json")[1]) == {"score": pytest.approx(-0.2231, abs=1e-4)}
    (tmp_path / "few.txt").write_bytes(b"\xef\xbb\xbfJakarta\r\n\r\nSurabaya \r\n")
    _, out, _ = run(
        f"{query} --candidates-file few.txt --candidates Lima --exclude-known --search beam --json"
    )
    assert {prediction["entity"] for prediction in json.loads(out)} == {"Surabaya", "Lima"}


def test_predict_ranks_relations_between_a_head_and_a_tail(run):
    query = "predict --run {run} --head Indonesia --tail Jakarta"
    assert run(f"{query} -k 1")[1].splitlines()[-1].split() == ["0.8000", "-0.223", "known", "capital"]
    others = {each["relation"] for each in json.loads(run(f"{query} --exclude-known --json")[1])}
    assert others == set(kgflat.load_graph("world").relations) - {"capital"}


def test_suggest_prints_or_writes_what_python_gives(run, world_run, tmp_path):
    command = "suggest --run {run} -k 3 --entities Peru Chad --relations neighbour"
    found = kgflat.load(world_run).suggest(3, entities=["Peru", "Chad"], relations="neighbour")
    assert f"({found[0].head}, neighbour, {found[0].tail})" in run(command)[1].splitlines()[1]
    assert run(f"{command} --out facts.jsonl")[1] == "Wrote 3 rows to facts.jsonl\n"
    written = [json.loads(line) for line in (tmp_path / "facts.jsonl").read_text().splitlines()]
    assert written == [each._asdict() | {"exact": True} for each in found]


def test_inspect_has_every_reading_option(run, tmp_path, capsys):
    (tmp_path / "facts.csv").write_text("a:x:b:01/02/2024\nb:x:c:03/02/2024\n")
    _, out, _ = run("inspect facts.csv --separator : --columns 3,2,1,4 --header 0 --day_first true --json")
    graph = kgflat.load_graph([("b", "x", "a", "2024-02-01"), ("c", "x", "b", "2024-02-03")])
    assert json.loads(out) == inspect_graph(replace(graph, name="facts"))
    with pytest.raises(SystemExit):
        run("inspect --help")
    shown = capsys.readouterr().out
    assert all(f"--{field.name} " in shown for field in fields(ReadOptions))


def test_inspect_takes_a_graph_or_a_run(run):
    assert json.loads(run("inspect world --json")[1])["relations"] == 6
    assert run("inspect {run}") == run("inspect world")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("train", "invalid choice"),
        ("inspect missing.tsv", "missing.tsv"),
        ("inspect empty.tsv", "empty"),
        ("download WN19", "unknown benchmark"),
        ("fit --out new", "--data.graph"),
        ("fit --data.graph world", "--out"),
        ("fit --data.graph world --out {run}", "already holds a run"),
        ("fit --data.graph world --out new --model.evidnce false", "did you mean --model.evidence?"),
        ("fit --data.graph world --out new --data.batch_size many", "data.batch_size"),
        ("fit --data.graph world --out new --data.batch_size 0", "batch_size must be at least 1"),
        ("fit --data.graph world --out new --model.objective vocabulary", "set evidence to false"),
        ("fit --data.graph world --out new --trainer.max_time 10m", "DD:HH:MM:SS"),
        ("fit --data.graph world --out new --trainer.accelerator abacus", "abacus"),
        ("fit --data.graph world --out new --config missing.yaml", "missing.yaml"),
        ("fit --data.graph world --out new --config typo.yaml", "bacth_size"),
        ("test --run nowhere", "no such folder"),
        ("test --run {run} --limt 3", "--limt"),
        ("test --run {run} --device abacus", "abacus"),
        ("test --run {run} --ranks nowhere/ranks.jsonl", "nowhere/ranks.jsonl"),
        ("test --run {run} --beams 5", "--search beam"),
        ("predict --run {run} --head Indonesa --relation capital", "Indonesia"),
        ("predict --run {run} --relation capital", "has no head or tail"),
        ("predict --run {run} --head Peru --tail Chad --candidates Lima", "asks for a relation"),
        ("predict --run {run} --head Peru --tail Chad --out new", "must end in .csv"),
        ("predict --run {run} --queries empty.tsv", "holds no queries"),
        ("predict --run {run} --queries missing.csv --out new.csv", "missing.csv"),
        ("predict --run {run} --queries empty.tsv --head Peru", "either --queries"),
        ("inspect world --day-first maybe", "true or false"),
        ("inspect world --split thirds", "hash, unordered, time, none"),
        ("suggest --run {run} --out new/facts.csv", "no folder new"),
        ("suggest --run {run} --relations neigbour", "neighbour"),
        ("suggest --run {run} -k 0", "k must be at least 1"),
        ("report --run {run} --out empty.tsv", "must end in .html"),
        ("report --run new", "no such folder"),
    ],
)
def test_a_mistake_gets_one_line(run, tmp_path, command, cause):
    (tmp_path / "empty.tsv").touch()
    (tmp_path / "typo.yaml").write_text("data:\n  bacth_size: 4\n")
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert len(err) < 300
    assert not (tmp_path / "new").exists()


def test_graphs_and_help_need_no_torch():
    script = "import sys, kgflat, kgflat.cli; kgflat.load_graph('world'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("work", "unneeded"),
    [
        ("import kgflat.cli, kgeditor.cli", {"polars", "torch"}),
        (
            "import kgflat, kgeditor; kgeditor.Editor; kgflat.load(sys.argv[1]).predict('Peru', 'capital')",
            {"transformers", "pytorch_lightning", "matplotlib", "polars"},
        ),
    ],
    ids=["help", "asking"],
)
def test_slow_libraries_are_imported_only_when_needed(world_run, work, unneeded):
    script = f"import sys; {work}; print(*{unneeded} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script, world_run], text=True).split() == []
