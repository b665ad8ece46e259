"""Installs the working tree into a clean environment, without extras, and uses it from an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import save_backbone

ROOT = Path(__file__).parents[1]
RECIPE = "experiments/kg-s2s/wn18rr.yaml"
IMPORTING = """
import logging, os, random, signal, sys, warnings
def settings():
    return repr([
        os.environ, sys.path, sys.excepthook, sys.stdout, sys.stderr, warnings.filters, random.getstate(),
        logging.root.level, logging.root.handlers, signal.getsignal(signal.SIGINT), 'torch' in sys.modules,
    ])
before = settings()
import kgflat, kgeditor
assert settings() == before
"""


def call(*command, cwd, status=0):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "KGFLAT_DATA")
    }
    environment |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that no earlier build's leftovers can stand in for a file."""
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=Copy"]):
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Shared, so that the dependencies are installed once. They take gigabytes, so it is deleted after."""
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder, cwd=folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, repository, environment):
    """The environment's `bin`, with kgflat installed in one way."""
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(sys.executable, "-m", "build", cwd=repository)  # by way of the source distribution
        (source,) = repository.glob("dist/*.whl")
    pip = environment / "bin" / "pip"
    call(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source, cwd=environment)
    yield environment / "bin"
    call(pip, "uninstall", "--yes", "kgflat", cwd=environment)


def test_every_file_of_the_packages_and_the_recipes_is_installed(programs, repository):
    (packages,) = programs.parent.glob("lib/*/site-packages")
    names = call("git", "ls-files", "kgflat", "kgeditor", "experiments", cwd=repository).splitlines()
    assert {"kgflat/py.typed", "kgeditor/py.typed", RECIPE} <= set(names)
    places = [f"kgflat/{name}" if name.startswith("experiments/") else name for name in names]
    assert [place for place in places if not (packages / place).is_file()] == []
    finding = f"from kgflat.recipes import recipe_path; print(recipe_path({RECIPE!r}))"
    assert call(programs / "python", "-c", finding, cwd=programs).strip() == str(packages / "kgflat" / RECIPE)


def test_the_readme_runs(programs, tmp_path):
    script, backbone = Path(__file__).with_name("readme_example.py"), save_backbone(tmp_path / "backbone")
    assert "Surabaya" in call(programs / "python", "-I", script, ROOT / "README.md", backbone, cwd=tmp_path)
    assert "2,884" in call(programs / "kgflat", "inspect", "world", cwd=tmp_path)
    (line,) = call(programs / "kgeditor", "demo", "--run", "runs/world", cwd=tmp_path, status=2).splitlines()
    assert "[demo]" in line


def test_commands_find_the_recipes(programs, tmp_path):
    assert "WN18RR" in call(programs / "kgflat", "fit", "--config", RECIPE, "--print_config", cwd=tmp_path)
    sweep = "experiments/sweeps/world-completion.yaml"
    assert "network-alone" in call(programs / "kgflat", "sweep", sweep, "--dry-run", cwd=tmp_path)


def test_importing_changes_no_setting_and_prints_nothing(programs, tmp_path):
    assert call(programs / "python", "-I", "-c", IMPORTING, cwd=tmp_path) == ""
