"""The libraries that only some users install."""

from importlib.util import find_spec

from kgflat.errors import KGFlatError

_MODULES = {"plots": ("matplotlib",), "demo": ("gradio", "matplotlib")}


def require_extra(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise KGFlatError(f"{missing[0]} is not installed; in kgflat's folder, run: pip install '.[{extra}]'")
