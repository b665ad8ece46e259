"""Runs a README's examples on the installed package, with another backbone and two steps of training.

Usage: python readme_example.py README BACKBONE
"""

import re
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path

import kgflat
from kgflat.training import FitCommand

readme, backbone = sys.argv[1:]
assert Path(kgflat.__file__).is_relative_to(sys.prefix), kgflat.__file__
small = [f"--model.backbone={backbone}", "--trainer.max_steps=2", "--data.validation_queries=4"]
parse = FitCommand.__init__
FitCommand.__init__ = lambda self, args, started: parse(self, args + small, started)

programs, names = distribution("kgflat").entry_points, {}
for language, block in re.findall(r"```(python|sh)\n(.*?)```", Path(readme).read_text("utf-8"), re.DOTALL):
    if language == "python":
        exec(block, names)
        continue
    for line in block.splitlines():
        program, *args = shlex.split(line, comments=True)
        if program in programs.names and args[0] != "demo":
            assert programs[program].load()(args) == 0, line
