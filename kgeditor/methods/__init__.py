"""The editing methods, one module each. Importing one registers it."""

from kgeditor.methods.base import EditMethod
from kgeditor.methods.kgeditor import KGEditor
from kgeditor.methods.slots import GatedSlots
from kgeditor.methods.zero_shot import ZeroShot

__all__ = ["EditMethod", "GatedSlots", "KGEditor", "ZeroShot"]
