"""Runs the examples of the README and the manual, with a tiny backbone and two steps of training."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
from test_sweep import in_process

import kgeditor.cli
import kgflat.cli
from kgeditor.fitting import EditorFitCommand
from kgflat import load_graph
from kgflat.training import FitCommand

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:`(\w+\.py)`:\n\n)?```(python|sh)\n(.*?)```", re.DOTALL)
PAGES = [
    path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(path.read_text())
]


@pytest.mark.parametrize("package", ["kgflat", "kgflat.graph", "kgflat.metrics", "kgflat.models", "kgeditor"])
def test_the_reference_lists_every_public_name(package):
    pages = "".join(path.read_text() for path in ROOT.glob("docs/api/*.md"))
    listed = set(re.findall(r"^::: [\w.]+\.(\w+)$", pages, re.MULTILINE))
    assert set(importlib.import_module(package).__all__) - listed == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples_run(page, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")

    def shorten(command, *small):
        parse = command.__init__

        def shortened(self, args, started):
            is_own = "--model.predictor" in args  # then it has none of our model's options
            parse(self, args + [arg for arg in small if not (is_own and arg.startswith("--model"))], started)

        monkeypatch.setattr(command, "__init__", shortened)

    # An edit set's base model must beat answer frequency.
    evidence = ["--model.reader_steps=25", "--model.embedding_evidence=false"] * (
        "kgeditor build" in page.read_text()
    )
    shorten(
        FitCommand,
        f"--model.backbone={backbone}",
        "--trainer.max_steps=2",
        "--data.validation_queries=4",
        *evidence,
    )
    shorten(EditorFitCommand, "--trainer.max_steps=2", "--data.edits=4", "--data.locality=4")
    monkeypatch.setattr("kgeditor.building.selection._USUAL_LOCALITY", 12)
    monkeypatch.setattr("kgflat.sweeps.process.execute", in_process)
    # No benchmark can be downloaded here, so `world` stands in for them.
    monkeypatch.setattr(
        "kgflat.training.data.load_graph",
        lambda graph: load_graph("world" if isinstance(graph, str) else graph),
    )

    names = {}
    monkeypatch.syspath_prepend(tmp_path)
    for module, language, block in BLOCK.findall(page.read_text()):
        if module:
            assert block.count("\n") < 40
            Path(module).write_text(block)
            importlib.invalidate_caches()
            continue
        if language == "python":
            exec(block, names)
            continue
        for command in (shlex.split(line, comments=True) for line in block.splitlines()):
            program = {"kgflat": kgflat.cli, "kgeditor": kgeditor.cli}.get(command[0])
            if program and command[1] != "download":
                assert program.main(command[1:]) == 0, command
