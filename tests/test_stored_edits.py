"""Edits, a log, an edit set and an editor as release 0.2.0 stored them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from safetensors import safe_open

import kgeditor
import kgflat

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "editing-format-1" / "expected.json").read_text())


@pytest.fixture
def run(tmp_path):
    for part in ("run-format-1", "editing-format-1"):
        shutil.copytree(FIXTURES / part, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_edits_still_give_their_answers_and_can_be_undone(run):
    editor = kgeditor.Editor.open(run)
    assert editor.model.score(EXPECTED["facts"]) == pytest.approx(EXPECTED["scores"], abs=1e-3)
    assert (editor.log[0].note, len(editor.undo(editor.log))) == ("first", 4)


def test_a_log_still_replays(run):
    model = kgflat.load(FIXTURES / "run-format-1")
    assert [edit.took for edit in kgeditor.Editor(model).apply(run / "log.jsonl")] == [True] * 4
    assert model.score(EXPECTED["facts"][1:3]) == pytest.approx(EXPECTED["scores"][1:3], abs=0.5)


def test_an_edit_set_and_an_editor_still_open(run):
    model = kgflat.load(FIXTURES / "run-format-1")
    assert kgeditor.test(run, progress=False)["edit_set_hash"] == EXPECTED["edit_set_hash"]
    with kgeditor.load_editor(run, model).applied(model, [EXPECTED["fact"]]):
        assert model.score([EXPECTED["fact"]]) == pytest.approx([EXPECTED["hypernetwork_score"]], abs=1e-2)


@pytest.mark.parametrize("name", ["model/edits.safetensors", "editors/kgeditor/editor.safetensors"])
def test_a_newer_format_is_refused(run, name):
    with safe_open(run / name, "pt") as file:
        metadata = file.metadata() | {"format_version": "2"}
    (run / name).write_bytes(safetensors.torch.save(safetensors.torch.load_file(run / name), metadata))
    with pytest.raises(kgflat.KGFlatError, match="has format version 2"):
        kgeditor.test(run)
