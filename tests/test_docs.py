"""Runs the examples of the README and the manual, with a tiny backbone and two steps of training."""

import re
import shlex
from pathlib import Path

import pytest

from kgflat import load_graph
from kgflat.cli import main
from kgflat.training import FitCommand

ROOT = Path(__file__).parents[1]
PAGES = [
    path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples_run(page, backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    parse = FitCommand.__init__
    small = [f"--model.backbone={backbone}", "--trainer.max_steps=2", "--data.validation_queries=4"]
    monkeypatch.setattr(
        FitCommand, "__init__", lambda self, args, started: parse(self, args + small, started)
    )
    # No benchmark can be downloaded here, so `world` stands in for them.
    monkeypatch.setattr("kgflat.training.data.load_graph", lambda _: load_graph("world"))

    names = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for command in (shlex.split(line, comments=True) for line in block.splitlines()):
            if command[:1] == ["kgflat"] and command[1] != "download":
                assert main(command[1:]) == 0, command
