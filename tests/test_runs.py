"""Saving and loading."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from oracles import PAPER
from tiny import random_graph, save_backbone

import kgflat
from kgflat import KGFlatError, Search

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


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 2}, "format version 2"), ({"predictor": "os.system"}, "import its class")],
)
def test_a_run_from_elsewhere_is_refused(world_run, tmp_path, change, cause):
    manifest = shutil.copytree(world_run, tmp_path / "run") / "model" / "kgflat.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(KGFlatError, match=cause):
        kgflat.load(tmp_path / "run")


def test_a_run_of_format_1_still_gives_its_answers():
    """A tiny temporal run, as release 0.1.0 stored it. It is never regenerated."""
    stored = Path(__file__).parent / "fixtures" / "run-format-1"
    expected = json.loads((stored / "expected.json").read_text())
    model = kgflat.load(stored)
    assert model.score(expected["facts"]) == pytest.approx(expected["scores"], abs=1e-4)
