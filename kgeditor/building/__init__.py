"""Makes an edit set, together with the base model that its edits correct."""

from kgeditor.building.builder import build_run
from kgeditor.building.recipes import NAMED_SETS, Recipe

__all__ = ["NAMED_SETS", "Recipe", "build_run"]
