"""Corrects and extends a trained kgflat model without retraining it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgeditor.api import build, fit, load_edit_set, load_editor, test
    from kgeditor.comparison import Comparison
    from kgeditor.edit_files import read_edits
    from kgeditor.editor import EditFailedError, Editor
    from kgeditor.log import Edit
    from kgeditor.methods import EditMethod

# Importing torch takes seconds, so each name is fetched on first use.
_MODULES = {
    "api": ("build", "fit", "load_edit_set", "load_editor", "test"),
    "comparison": ("Comparison",),
    "editor": ("EditFailedError", "Editor"),
    "edit_files": ("read_edits",),
    "log": ("Edit",),
    "methods": ("EditMethod",),
}
__all__ = [
    "Comparison",
    "Edit",
    "EditFailedError",
    "EditMethod",
    "Editor",
    "build",
    "fit",
    "load_edit_set",
    "load_editor",
    "read_edits",
    "test",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
