"""Corrects and extends a trained kgflat model without retraining it."""

# Importing torch takes seconds, so each name is fetched on first use.
lazy from kgeditor.api import build, fit, load_edit_set, load_editor, test
lazy from kgeditor.comparison import Comparison
lazy from kgeditor.edit_files import read_edits
lazy from kgeditor.editor import EditFailedError, Editor
lazy from kgeditor.log import Edit
lazy from kgeditor.methods import EditMethod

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
