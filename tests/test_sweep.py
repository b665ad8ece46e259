"""`kgflat sweep`. Commands run in this process or are made up, but for the tests of the processes."""

import csv
import io
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
import yaml
from filelock import FileLock, Timeout

import kgeditor.cli
import kgflat.cli
from kgflat.sweeps import process
from kgflat.sweeps.file import read_sweep
from kgflat.sweeps.trials import cross

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "experiments" / "sweeps"
OUT = Path("runs/sweeps/s")
COMPLETION = {"kind": "completion", "graphs": ["world"]}
EDITING = {"kind": "editing", "graphs": ["world"], "methods": ["a", "b"]}


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("experiments").symlink_to(ROOT / "experiments")
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()  # or it would keep this test's environment


def in_process(command, log):
    """`process.execute` without the seconds that a new process spends on imports."""
    main = {"kgflat": kgflat.cli, "kgeditor": kgeditor.cli}[command[0]].main
    with log.open("a") as errors, redirect_stderr(errors), redirect_stdout(io.StringIO()) as output:
        return main(command[1:]), output.getvalue()


@pytest.fixture
def real(monkeypatch, backbone):
    """Runs the commands in this process, made tiny, and lists them."""
    model = f"--model.backbone={backbone} --model.embedding_evidence=false --data.validation_queries=20"
    model += " --trainer.max_steps=2"
    tiny = {
        "kgflat fit": f"{model} --model.reader_steps=2 --trainer.log_every_n_steps=1",
        "kgeditor build": f"{model} --model.reader_steps=25 --edits=[6,4,4] --locality=12",
        "kgeditor fit": "--trainer.max_steps=2 --trainer.log_every_n_steps=1 --data.locality=4",
        "kgflat validate": "--limit=8",
    }
    calls = []

    def execute(command, log):
        calls.append(title := " ".join(command[:2]))
        return in_process([*command, *tiny.get(title, "").split()], log)

    monkeypatch.setattr(process, "execute", execute)
    return calls


class MadeUp:
    """Stands in for the commands. A figure is a tenth of the seed, plus a half."""

    def __init__(self):
        self.calls, self.before = [], lambda command: None

    def __call__(self, command, log):
        self.calls.append(command)
        if cause := self.before(command):
            with log.open("a") as errors:
                print(f"progress\r{command[0]}: {cause}", file=errors)
            return 2, ""
        seed = next((int(part[7:]) for part in command if part.startswith("--seed=")), 0)
        report = {"edit_set": "E-world (rebuilt)", "ms_per_edit": 1.0, "parameters": 1200}
        report |= {"succ@1": 0.5 + seed / 10, "er_roc": None, "standard_errors": {"succ@1": 0.02}}
        return 0, json.dumps(report | {"queries": {"succ@1": 9, "er_roc": 0}, "mrr": 0.5, "mrr_se": 0.03})

    def taken(self):
        calls, self.calls = self.calls, []
        return " ".join(command[1] for command in calls)


@pytest.fixture
def made_up(monkeypatch):
    monkeypatch.setattr(process, "execute", commands := MadeUp())
    return commands


def sweep(content, *options):
    Path("s.yaml").write_text(
        content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
    )
    return kgflat.cli.main(["sweep", "s.yaml", *options])


def table(name, *columns):
    with (OUT / f"{name}.csv").open(newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def leet(command, run, *options):
    arguments = [sys.executable, "-m", "wandb", "leet", command, run, *options]
    return json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)


def test_seeds_give_means_and_deviations_and_one_seed_its_standard_error(made_up):
    assert sweep(EDITING | {"seeds": [0, 1, 2]}) == 0
    assert made_up.taken() == "build" + " fit test" * 6
    assert "| E-world (rebuilt) | a      | 3     | 0.600 ± 0.100 |" in (OUT / "results.md").read_text()
    assert table("results", "spread", "er_roc") == [("sd", "")] * 2
    assert sweep(EDITING) == 0
    assert made_up.taken() == ""
    assert table("results", "succ@1", "succ@1_spread", "spread") == [("0.5", "0.02", "se")] * 2


def test_only_what_a_change_touches_runs_again(made_up):
    Path("recipe.yaml").write_text("a: 1")
    content = EDITING | {"methods": {"a": {"fit.config": "recipe.yaml"}, "b": None}}
    for change, commands in [
        ({}, "build fit test fit test"),
        ({"settings": {"score.batch_size": [1, 32]}}, "test test test test"),
        ({"split": "valid"}, "validate validate"),
        ({"fit": {"model": {"margin": 1}}}, "fit test fit test"),
        ({"fit.model.margin": 1}, ""),
        ({"build": {"task": "add"}}, "build fit test fit test"),
    ]:
        assert (sweep(content | change), made_up.taken()) == (0, commands)
    Path("recipe.yaml").write_text("a: 2")
    assert (sweep(content | change), made_up.taken()) == (0, "fit test")


def test_a_model_that_was_being_replaced_at_a_kill_is_not_trusted(made_up):
    def kill(command):
        raise KeyboardInterrupt

    assert sweep(COMPLETION) == 0
    made_up.before = kill
    assert sweep(COMPLETION | {"fit.model.dropout": 0.1}) == 130
    made_up.before, made_up.calls = lambda command: None, []
    assert (sweep(COMPLETION | {"score.limit": 5}), made_up.taken()) == (0, "fit test")


def test_a_model_that_was_replaced_by_hand_is_not_trusted(made_up):
    assert (sweep(COMPLETION), made_up.taken()) == (0, "fit test")
    (OUT / "models/world/default+seed=0/config.yaml").write_text("seed_everything: 5")
    assert (sweep(COMPLETION | {"score.limit": 5}), made_up.taken()) == (0, "fit test")


def test_trials_that_release_0_3_0_stored_are_not_run_again(made_up):
    stored = ROOT / "tests" / "fixtures" / "sweep-format-1"
    shutil.copytree(stored, OUT)
    content = (stored / "sweep.yaml").read_text()
    assert (sweep(content), made_up.taken()) == (0, "")
    assert (OUT / "results.csv").read_text() == (stored / "results.csv").read_text()
    assert (sweep(content + "score.seed: 1"), made_up.taken()) == (0, "test")


def test_a_failure_is_reported_and_tried_again_and_stops_nothing_else(made_up, capsys):
    made_up.before = lambda command: "no such graph" * ("--data.graph=lost" in command)
    content = EDITING | {"graphs": ["lost", "world"]}
    assert (sweep(content), made_up.taken()) == (1, "build build fit test fit test")
    assert "- `lost/b+seed=0`: kgeditor build: no such graph" in capsys.readouterr().out
    assert table("trials", "status") == [("failed",)] * 2 + [("done",)] * 2
    made_up.before = lambda command: None
    assert (sweep(content), made_up.taken()) == (0, "build fit test fit test")


def test_shards_at_once_build_one_base_and_complete_the_table(made_up):
    assert sweep(EDITING | {"seeds": [0, 1], "settings": {"score.batch_size": [1, 2]}}, "--dry-run") == 0
    made_up.before = lambda command: time.sleep(0.2 * (command[1] == "build"))
    with ThreadPoolExecutor(3) as pool:
        statuses = pool.map(kgflat.cli.main, [["sweep", "s.yaml", f"--shard={i}/3"] for i in (1, 2, 3)])
    assert list(statuses) == [0, 0, 0]
    assert sorted(made_up.taken().split()) == ["build"] + ["fit"] * 4 + ["test"] * 8
    assert table("trials", "status") == [("done",)] * 8


def test_sweeps_share_a_folder_of_bases_and_never_overwrite_one(made_up):
    assert sweep(EDITING | {"bases": "bases"}) == 0
    assert "--overwrite" not in made_up.calls[0]
    made_up.taken()
    assert (sweep(EDITING | {"bases": "bases"}, "--out=other"), made_up.taken()) == (0, "test test")


def test_the_more_specific_option_wins_and_a_part_leaves_the_tables_alone(made_up):
    methods = {"a": {"fit.x": 3, "build.y": 1}, "b": {"settings": {"fit.x": [4]}}, "c": None}
    content = EDITING | {"methods": methods, "settings": {"fit.x": [1, 2]}}
    names = ["world+a/a+seed=0", "world/b+x=4+seed=0", "world/c+x=1+seed=0", "world/c+x=2+seed=0"]
    assert sweep(content) == 0
    assert [part for call in made_up.calls for part in call if "--x" in part] == [f"--x={x}" for x in "3412"]
    assert sweep(content, "--method=b", "--seed=7", "--fit.x=None", "--score.rank_cap=None") == 0
    assert {"--x=null", "--seed_everything=7", "--name=b+x=null+seed=7"} <= set(made_up.calls[-2])
    assert "--rank-cap=null" in made_up.calls[-1]
    assert table("trials", "trial") == [(name,) for name in names]


@pytest.mark.parametrize(("content", "option"), [(COMPLETION, "--predictor"), (EDITING, "--method")])
def test_a_users_class_is_named_for_scoring_too(made_up, content, option):
    assert sweep(content | {"methods": ["mine.Own"]}) == 0
    assert f"{option}=mine.Own" in made_up.calls[-1]


def test_a_users_backbone_is_named_to_the_editing_commands(made_up):
    assert sweep(EDITING | {"build": {"model.predictor": "mine.Own"}}) == 0
    assert all("--predictor=mine.Own" in call for call in made_up.calls[-2:])


def test_users_text_stays_text_and_within_the_folder(made_up):
    labels = ["=1+1", "../../a|<b>", "é" * 200]
    assert sweep(COMPLETION | {"graphs": labels, "settings": {"fit.x": [-1]}}) == 0
    assert table("results", "graph", "fit.x") == [(text, "-1") for text in ("'=1+1", *labels[1:])]
    assert r"../../a\|\<b\>" in (OUT / "results.md").read_text()
    assert len(list(OUT.glob("trials/*/*.json"))) == 3


def test_a_damaged_result_is_made_again_and_a_newer_one_is_refused(made_up, capsys):
    assert (sweep(COMPLETION), made_up.taken()) == (0, "fit test")
    path = OUT / "trials/world/default+seed=0.json"
    path.write_text("{")
    assert (sweep(COMPLETION), made_up.taken()) == (0, "test")
    # Stored results stay valid only while the same trial keeps its key.
    assert json.loads(path.read_text())["key"] == "30692ea80f296687"
    path.write_text('{"format_version": 2}')
    assert sweep(COMPLETION) == 2
    assert "has format version 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "a sweep file has keys"),
        ("- world", "a sweep file has keys"),
        ("graphs: [world]", "kind must be completion or editing"),
        ("kind: editing\n\tgraphs: [world]", "line 2"),
        ("kind: editing\nkind: editing", "duplicate key"),
        ({"seed": [1]}, "did you mean seeds?"),
        ({"seeds": 3}, "seeds must be a list"),
        ({"seeds": [1, 1]}, "given twice"),
        ({"seeds": [1.5]}, "whole numbers"),
        ({"graphs": []}, "graphs must be a list"),
        ({"graphs": [False]}, "quote it"),
        ({"graphs": ["a", "A"]}, "two trials would be named"),
        ({"methods": {"a": {"model.x": 1}}}, "unknown key 'model.x' under 'a'"),
        ({"settings": {"batch_size": [1]}}, "'batch_size' is no option"),
        ({"settings": {"fit.x": "1, 2"}}, "must be a list"),
        ({"fit": {"x": 1}, "fit.x": 2}, "fit.x is given twice"),
        ({"fit.out": "elsewhere"}, "is set by the sweep"),
        ({"fit.config": "lost.yaml"}, "there is no file lost.yaml"),
        ({"build.task": "add"}, "needs `kind: editing`"),
        ({"wandb": "false"}, "wandb must be true, false"),
        (["--shard=0/2"], "I from 1 to N"),
        (["--graph=other"], "no graph 'other', only world"),
        (["--shards", "1/2"], "unknown option --shards"),
    ],
)
def test_a_mistake_gets_one_line_before_any_trial(made_up, capsys, content, cause):
    if isinstance(content, list):
        assert sweep(COMPLETION, *content) == 2
    else:
        assert sweep(content if isinstance(content, str) else COMPLETION | content) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not made_up.calls
    assert not OUT.exists()


def test_the_examples_are_valid():
    Path("page.yaml").write_text(
        re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S)[0]
    )
    keys = {}
    for path in (Path("page.yaml"), *EXAMPLES.glob("*.yaml")):
        trials = cross(read_sweep(path), OUT / path.stem)
        assert trials
        for trial in trials:  # or one sweep would replace another's editor
            assert keys.setdefault(trial.fit.folder, trial.fit.key) == trial.fit.key, trial.name


def test_wandb_gets_each_trial_once_and_a_comparison(real, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "left-over")
    content = COMPLETION | {"split": "valid", "settings": {"score.direction": ["tail", "sideways"]}}
    content["wandb"] = {"mode": "offline", "group": "our-group"}
    assert sweep(content, "--no-wandb") == 1
    assert not (OUT / "wandb").exists()
    assert sweep(content) == 1
    assert sweep(content, "--score.direction=tail") == 0
    assert real == ["kgflat fit", *["kgflat validate"] * 3]
    folders = list(OUT.glob("wandb/offline-run-*"))
    runs = {run["name"].rpartition("=")[2]: run for run in (leet("summary", folder) for folder in folders)}
    assert len({run["run_id"] for run in runs.values()}) == len(folders) == 3
    assert (runs["sideways"]["state"], runs["comparison"]["state"]) == ("failed", "finished")
    assert (runs["tail"]["config"]["fit.model.reader_steps"], runs["tail"]["config"]["seed"]) == (2, 0)
    assert runs["tail"]["summary"]["mrr"] == pytest.approx(float(table("trials", "mrr")[0][0]))
    curve = leet("history", runs["tail"]["file"], "--keys=train/loss")["rows"]
    assert [row["step"] for row in curve] == [0, 1]
    # No reader of W&B's shows a run's group.
    assert all(b"our-group" in Path(run["file"]).read_bytes() for run in runs.values())
    (comparison,) = OUT.glob("wandb/offline-run-*/files/media/table/*.json")
    assert len(json.loads(comparison.read_text())["data"]) == 2


@pytest.mark.parametrize("name", ["completion", "editing"])
def test_an_agents_command_line_runs_one_trial(real, monkeypatch, name):
    agent = yaml.safe_load((EXAMPLES / "agents" / f"{name}.yaml").read_text())
    chosen = {
        key: choice.get("values", [choice.get("value", choice.get("min"))])[0]
        for key, choice in agent["parameters"].items()
    }
    macros = {"${env}": [], "${interpreter}": ["python"], "${program}": [agent["program"]]}
    macros["${args}"] = [f"--{key}={value}" for key, value in chosen.items()]
    line = [word for part in agent["command"] for word in macros.get(part, [part])]
    Path("chosen.yaml").write_text(yaml.safe_dump({key: {"value": value} for key, value in chosen.items()}))
    for key, value in {"SWEEP_ID": "sweep", "RUN_ID": "chosen", "SWEEP_PARAM_PATH": "chosen.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{key}", value)

    assert line[:3] == ["python", "-m", "kgflat"]
    assert kgflat.cli.main(line[3:]) == 0
    (run,) = Path().glob("runs/sweeps/*/wandb/offline-run-*")
    logged = leet("summary", run)
    assert run.name.endswith("-chosen")
    assert 0 <= logged["summary"][agent["metric"]["name"]] <= 1
    assert kgflat.cli.main(["sweep", agent["program"], "--wandb"]) == 2  # more than one trial
    if name == "editing":
        for key in ("SWEEP_ID", "RUN_ID"):
            monkeypatch.delenv(f"WANDB_{key}")
        out = Path("runs/sweeps/world-editing")
        assert kgflat.cli.main(["sweep", agent["program"], "--shard=2/2"]) == 0
        assert real[3:] == ["kgeditor fit", "kgeditor validate", "kgeditor validate"]
        assert re.search(
            r"E-world \(rebuilt\) \| zero-shot \| 8 .*\| 1.000 ", (out / "results.md").read_text()
        )
        model = kgflat.load(out / "models/world")
        assert kgeditor.load_editor(out / "models/world", model, "zero-shot+seed=0").key == "zero-shot"


def test_the_sweeps_own_process_needs_no_path_torch_or_wandb(monkeypatch):
    # A recorded model spares the child its heavy imports: it fails on its options first.
    with monkeypatch.context() as patch:
        patch.setattr(process, "execute", MadeUp())
        assert sweep(COMPLETION) == 0
        assert sweep(COMPLETION | {"score.limit": "many"}, "--dry-run") == 0
    monkeypatch.setenv("PATH", "")
    arguments = [sys.executable, "-X", "importtime", "-m", "kgflat", "sweep", "s.yaml"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "kgflat test: argument --limit: invalid int value" in done.stdout
    assert not re.search(r"\| +(torch|wandb|kgeditor)$", done.stderr, re.M)
    assert process.execute(["kgeditor", "--version"], Path("log"))[0] == 0


@pytest.mark.skipif(sys.platform == "win32", reason="a process does not see its parent die there")
def test_a_command_ends_when_its_sweep_is_killed():
    holding = "import filelock, time\nwith filelock.FileLock('held'):\n open('began', 'w')\n time.sleep(30)"
    Path("slow.py").write_text(holding)
    code = "import pathlib, kgflat.sweeps.process as p; p.execute(['slow'], pathlib.Path('log'))"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        while parent.poll() is None and not Path("began").exists():
            time.sleep(0.05)
        with pytest.raises(Timeout):
            FileLock("held").acquire(timeout=0)
        parent.send_signal(signal.SIGKILL)
    with FileLock("held", timeout=10):
        pass
