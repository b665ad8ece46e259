"""Edits in a run: the commands, files of edits, and writers that collide or die."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kgeditor
import kgflat
from kgeditor import Edit, Editor
from kgeditor.cli import main
from kgeditor.slots import values
from kgflat import KGFlatError

REPLACE = ["replace", "--head", "Indonesia", "--relation", "capital", "--old", "Jakarta", "--new", "Surabaya"]
FILE = """op,head,relation,tail,name,note
add,Peru,capital,Nova,,"a, b"
add_entity,,,,Nova,
remove,Peru,capital,Lima,,
"""


@pytest.fixture(scope="module")
def keyed_run(world_run, tmp_path_factory):
    model, run = kgflat.load(world_run), tmp_path_factory.mktemp("keyed") / "run"
    Editor(model, progress=False)
    model.save(run)
    return run


@pytest.fixture
def run(keyed_run, tmp_path):
    return shutil.copytree(keyed_run, tmp_path / "run")


def capital(run, country):
    return kgflat.load(run).predict(country, "capital", k=1)[0].name


def test_edit_log_and_undo_work_on_any_run(world_run, tmp_path, capsys):
    run = str(shutil.copytree(world_run, tmp_path / "run"))
    weights = Path(run, "model", "weights.safetensors").read_bytes()
    assert main(["edit", *REPLACE, "--run", run, "--note", "moved"]) == 0
    assert "Edit 1: replace (Indonesia, capital, Jakarta -> Surabaya)" in capsys.readouterr().out
    assert main(["log", "--run", run, "--json"]) == 0
    (record,) = json.loads(capsys.readouterr().out)
    assert (record["id"], record["note"], capital(run, "Indonesia")) == (1, "moved", "Surabaya")
    assert main(["log", "--run", run, "--export", str(tmp_path / "log.jsonl")]) == 0
    assert main(["undo", "--run", run, "1"]) == 0
    assert capital(run, "Indonesia") == "Jakarta"
    assert main(["edit", "--run", run, "--file", str(tmp_path / "log.jsonl")]) == 0
    assert capital(run, "Indonesia") == "Surabaya"
    assert Path(run, "model", "weights.safetensors").read_bytes() == weights


def test_an_edited_run_loads_without_the_editor(run):
    Editor.open(run).replace("Indonesia", "capital", "Jakarta", "Surabaya")
    code = "import sys; sys.modules['kgeditor'] = None; import kgflat;"
    code += f"print(kgflat.load({str(run)!r}).predict('Indonesia', 'capital')[0].name)"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "Surabaya\n"
    )


def test_one_invalid_row_refuses_the_file(run, tmp_path, capsys):
    (path := tmp_path / "edits.csv").write_text(FILE + "add,Atlantis,capital,Lima,,\n")
    assert main(["edit", "--run", str(run), "--file", str(path)]) == 2
    assert "edits.csv, line 5: unknown entity 'Atlantis'" in capsys.readouterr().err
    assert Editor.open(run).log == []


@pytest.mark.parametrize(("strict", "kept"), [([], ["add_entity", "remove"]), (["--strict"], [])])
def test_edits_that_did_not_take_are_listed(run, tmp_path, capsys, monkeypatch, strict, kept):
    (path := tmp_path / "edits.csv").write_text(FILE)
    monkeypatch.setattr(values, "_OVER_NEW", 1e-9)
    assert main(["edit", "--run", str(run), "--file", str(path), *strict]) == 1
    assert "line 2): add (Peru, capital, Nova)" in capsys.readouterr().out
    assert [edit.op for edit in Editor.open(run).log] == kept


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FILE.replace("\n", "\r\n"),
        FILE.replace(",", ";").replace("a; b", "a, b"),
        FILE.replace(",", "\t").replace("a\t b", "a, b"),
        FILE.replace("op,head", " OP , Head").replace("add_entity", "Add entity") + ",,,,,\n\n",
        FILE.replace("\n", ",,\n"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_edits(text, tmp_path):
    (tmp_path / "edits.csv").write_bytes(text.encode())
    assert kgeditor.read_edits(tmp_path / "edits.csv") == [
        Edit("add", "Peru", "capital", "Nova", note="a, b"),
        Edit("add_entity", name="Nova"),
        Edit("remove", "Peru", "capital", "Lima"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.csv", "add,a,r,b\n", "line 1: the first row must name the columns"),
        (
            "e.csv",
            "op,head,relation,tail\nadd,a,r,Washington, D.C.\n",
            "line 2: 'D.C.' is in no named column",
        ),
        ("e.csv", "op,head,relation,tail,score\nadd,a,r,b,1\n", "line 2: unknown field 'score'"),
        ("e.csv", "op,head,head\n", "'head' appears twice"),
        ("e.csv", 'op,name\nadd_entity,"open\n', "unexpected end of data"),
        ("e.csv", "op,head,relation,tail,new\nadd,a,r,b,c\n", "but no new"),
        ("e.jsonl", '{"op": "add",\n', "line 1: .* is not JSON"),
        ("e.jsonl", '["add", "a", "r", "b"]\n', "line 1: an edit is a mapping"),
        ("e.jsonl", '{"format_version": 2, "op": "add"}\n', "format version is 2"),
        ("e.csv", "op,head\n", "holds no edits"),
        ("e.xlsx", "", "ends in .csv"),
    ],
)
def test_a_bad_file_names_its_line_and_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(KGFlatError, match=message):
        kgeditor.read_edits(tmp_path / name)


def test_two_processes_that_edit_one_run_lose_nothing(run):
    # Both have loaded the run before either edits it.
    code = """if True:
        import sys, kgeditor
        editor = kgeditor.Editor.open(sys.argv[1])
        print(flush=True); sys.stdin.readline()
        for number in range(4):
            editor.add_entity(f"{sys.argv[2]} {number}")
            editor.add(sys.argv[2], "capital", f"{sys.argv[2]} {number}")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", code, run, name], **pipes) for name in ("Peru", "Chile")
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0]
    editor = Editor.open(run)
    assert [edit.id for edit in editor.log] == list(range(1, 17))
    for name in ("Peru", "Chile"):
        best = {answer.entity for answer in editor.model.predict(name, "capital", k=4)}
        assert best == {f"{name} {number}" for number in range(4)}


def test_a_write_that_dies_leaves_the_old_state(run, monkeypatch):
    editor = Editor.open(run)
    first = editor.replace("Indonesia", "capital", "Jakarta", "Surabaya")

    def full_disk(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        with pytest.raises(KGFlatError, match=r"cannot store the edits.*No space"):
            editor.undo(first)
    assert editor.log == Editor.open(run).log == [first]
    assert capital(run, "Indonesia") == "Surabaya"


def test_a_kill_during_a_write_leaves_the_old_state_and_no_lock(run):
    first = Editor.open(run).replace("Indonesia", "capital", "Jakarta", "Surabaya")
    code = """if True:
        import os, signal, sys, kgeditor
        os.fsync = lambda file: (os.ftruncate(file, 100), os.kill(os.getpid(), signal.SIGKILL))
        kgeditor.Editor.open(sys.argv[1]).undo(1)
    """
    assert subprocess.run([sys.executable, "-c", code, run], check=False).returncode == -9
    editor = Editor.open(run)
    editor.model.save(run, overwrite=True)  # its own saving does not end an editor's hold on the run
    assert (capital(run, "Indonesia"), editor.undo(1)) == ("Surabaya", [first])


def test_replacing_a_model_keeps_the_edits_that_the_new_one_lacks(run, world_run):
    stale, editor = kgflat.load(world_run), Editor.open(run)
    edit = editor.replace("Indonesia", "capital", "Jakarta", "Surabaya")
    stale.save(run, overwrite=True)
    (rescued,) = run.glob("replaced-edits-*.jsonl")
    assert [str(each) for each in kgeditor.read_edits(rescued)] == [str(edit)]
    with pytest.raises(KGFlatError, match="replaced meanwhile"):
        editor.undo(edit)


def test_damaged_edits_are_never_dropped_silently(run):
    path = run / "model" / "edits.safetensors"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(KGFlatError, match="is damaged"):
        kgflat.load(run)
