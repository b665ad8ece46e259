"""Finds the files of `experiments/` from any working folder. An installed package has them within it."""

import re
from pathlib import Path

_PACKAGE = Path(__file__).parent
_ARGUMENT = re.compile(r"(-[\w.-]+=)?(experiments/.+\.yaml)")


def recipe_path(path: str) -> str:
    """The shipped copy of a file such as `experiments/kg-s2s/wn18rr.yaml`, unless the user has that file."""
    if Path(path).parts[:1] != ("experiments",) or Path(path).exists():
        return path
    copies = (folder / path for folder in (_PACKAGE, _PACKAGE.parent))  # installed, and in a checkout
    return next((str(copy) for copy in copies if copy.is_file()), path)


def with_recipes(args: list[str]) -> list[str]:
    """A command's arguments, with `recipe_path` applied to each such file."""
    matches = ((arg, _ARGUMENT.fullmatch(arg)) for arg in args)
    return [(match[1] or "") + recipe_path(match[2]) if match else arg for arg, match in matches]
