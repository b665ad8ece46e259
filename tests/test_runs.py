"""Saving and loading."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from oracles import PAPER
from tiny import random_graph, save_backbone

import kgeditor
import kgflat
from kgflat import KGFlatError, Search
from kgflat.models import runs

FIXTURES = Path(__file__).parent / "fixtures"
SCORE_IN_A_NEW_PROCESS = """
import json, sys, kgflat
models = [kgflat.load(run) for run in sys.argv[1:]]
print(json.dumps([model.score(model.graph.facts("test")) for model in models]))
"""


def test_a_moved_run_scores_the_same_in_a_new_process_without_its_backbone(build, tmp_path):
    tied, untied = (save_backbone(tmp_path / "backbones" / str(tied), tied) for tied in (True, False))
    models = [build(random_graph(temporal=True), backbone=tied), build(backbone=untied, **PAPER)]
    for index, model in enumerate(models):
        model.save(tmp_path / "here" / str(index))
    shutil.rmtree(tmp_path / "backbones")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    command = [sys.executable, "-c", SCORE_IN_A_NEW_PROCESS, moved / "0", moved / "1"]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)
    assert scores == [pytest.approx(model.score(model.graph.facts("test")), abs=1e-5) for model in models]
    kinds = {path.suffix for path in moved.rglob("*") if path.is_file() and path.stat().st_size}
    assert kinds == {".json", ".safetensors", ".marisa", ".yaml"}


def test_a_loaded_model_saves_over_its_own_run_with_its_search_and_provenance(world_run, tmp_path):
    run = shutil.copytree(world_run, tmp_path / "run")
    model = kgflat.load(run)
    model.search = Search("beam", 7)
    with pytest.raises(KGFlatError, match="already holds a run"):
        model.save(run)
    model.save(run, overwrite=True)
    again = kgflat.load(run)
    assert (again.search, again.provenance) == (Search("beam", 7), model.provenance)
    assert again.predict("Peru", "language") == model.predict("Peru", "language")


def test_loading_leaves_the_random_state_alone(world_run):
    state = torch.get_rng_state()
    kgflat.load(world_run)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_folder_of_other_files_is_never_written_to(build, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.json").write_text("mine")
    with pytest.raises(KGFlatError, match="not a run"):
        build().save(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "model.json"]


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_while_saving_leaves_a_whole_model(build, world_run, tmp_path, monkeypatch, renames):
    run, killed, rename, seen = (
        shutil.copytree(world_run, tmp_path / "run"),
        tmp_path / "killed",
        Path.rename,
        [],
    )

    def copying(path, target):
        if len(seen) == renames == 0:
            shutil.copytree(run, killed)
        seen.append(rename(path, target))
        if len(seen) == renames:
            shutil.copytree(run, killed)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", copying)
        build().save(run, overwrite=True)
    assert kgflat.load(killed).graph.name == ("random" if renames == 2 else "world")
    build(random_graph(entities=20)).save(killed, overwrite=True)
    assert len(kgflat.load(killed).graph.entities) == 20


def test_a_failed_save_leaves_the_old_model(build, world_run, tmp_path, monkeypatch):
    run = shutil.copytree(world_run, tmp_path / "run")

    def full_disk(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", full_disk)
    with pytest.raises(KGFlatError, match="No space left"):
        build().save(run, overwrite=True)
    assert kgflat.load(run).graph.name == "world"


@pytest.mark.parametrize("file", ["kgflat.json", "weights.safetensors", "tokenizer.json", "codes.marisa"])
def test_a_truncated_file_is_reported(world_run, tmp_path, file):
    run = shutil.copytree(world_run, tmp_path / "run")
    (run / "model" / file).write_bytes((run / "model" / file).read_bytes()[:100])
    with pytest.raises(KGFlatError, match="is damaged"):
        kgflat.load(run)


def test_a_changed_byte_or_a_missing_file_is_reported(world_run, tmp_path):
    run = shutil.copytree(world_run, tmp_path / "run")
    files = [path for path in (run / "model").rglob("*.*") if path.name != "kgflat.json"]
    assert len(files) >= 8
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(KGFlatError, match=f"{path.name} was cut short or altered"):
            kgflat.load(run)
        path.unlink()
        with pytest.raises(KGFlatError, match=f"{path.name} is missing"):
            kgflat.load(run)
        path.write_bytes(content)


@pytest.mark.parametrize(
    "name", ["model", "model/graph", "model/kgflat.json", "model/edits.safetensors", "editors"]
)
def test_a_link_out_of_a_run_is_refused(tmp_path, name):
    for part in ("run-format-1", "editing-format-1"):
        shutil.copytree(FIXTURES / part, tmp_path / "run", dirs_exist_ok=True)
    (tmp_path / "alias").symlink_to(tmp_path / "run")
    kgflat.load(tmp_path / "alias")  # the way to the run is the user's own
    outside = (tmp_path / "run" / name).rename(tmp_path / "outside")
    (tmp_path / "run" / name).symlink_to(outside)
    with pytest.raises(KGFlatError, match=f"{name} is a link"):
        kgflat.load(tmp_path / "run")


def test_a_runs_graph_and_edits_are_checked_too(world_run, tmp_path):
    run = shutil.copytree(world_run, tmp_path / "run")
    kgeditor.Editor.open(run).add("Peru", "capital", "Jakarta", note="sure")
    edits, graph = run / "model" / "edits.safetensors", run / "model" / "graph" / "graph.json"
    edits.write_bytes(edits.read_bytes().replace(b"sure", b"pure"))
    with pytest.raises(KGFlatError, match="altered"):
        kgflat.load(run)
    graph.write_bytes(graph.read_bytes().replace(b"Jakarta", b"Jakarto"))
    with pytest.raises(KGFlatError, match="altered"):
        kgflat.load_graph(run)


def test_a_pipe_in_a_run_is_not_waited_on(world_run, tmp_path):
    os.mkfifo(shutil.copytree(world_run, tmp_path / "run") / "model" / "edits.safetensors")
    with pytest.raises(KGFlatError, match="neither a file nor a folder"):
        kgflat.load(tmp_path / "run")


def test_saving_writes_through_no_link(build, world_run, tmp_path):
    run, mine = shutil.copytree(world_run, tmp_path / "run"), tmp_path / "mine.txt"
    mine.write_text("mine")
    (run / "config.yaml").unlink()
    for name in ("config.yaml", ".config.yaml.next"):
        (run / name).symlink_to(mine)
    build().save(run, overwrite=True)
    assert mine.read_text() == "mine"


def test_loading_imports_nothing_that_a_run_names(build, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("class Logger: ...")
    monkeypatch.syspath_prepend(tmp_path)
    model = build()
    model.provenance = {"config": {"trainer": {"logger": {"class_path": "theirs.Logger"}}}}
    model.save(tmp_path / "run")
    assert kgflat.load(tmp_path / "run").provenance == model.provenance
    assert "theirs" not in sys.modules


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 3}, "format version 3"),
        ({"predictor": "os.system"}, "import its class"),
        ({"provenance": {}}, "kgflat.json was altered"),
        ({"files": {"../config.yaml": None}}, "is missing"),
    ],
)
def test_a_run_from_elsewhere_is_refused(world_run, tmp_path, change, cause):
    manifest = shutil.copytree(world_run, tmp_path / "run") / "model" / "kgflat.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(KGFlatError, match=cause):
        kgflat.load(tmp_path / "run")


@pytest.mark.parametrize("version", [*range(1, runs.FORMAT_VERSION + 1), "2-edited"])
def test_a_run_of_each_format_still_gives_its_answers(version):
    """Tiny runs, as they were first stored. They are never regenerated."""
    stored = FIXTURES / f"run-format-{version}"
    expected = json.loads((stored / "expected.json").read_text())
    model = kgflat.load(stored)
    assert model.score(expected["facts"]) == pytest.approx(expected["scores"], abs=1e-4)
