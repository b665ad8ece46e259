"""The editing methods, one module each. Importing one registers it."""

from kgeditor.methods import calinet, finetune, k_adapter, ke, kgeditor, lookup, mend, slots, zero_shot
from kgeditor.methods.base import EditMethod
from kgeditor.methods.learned import LearnedMethod

__all__ = [
    "EditMethod",
    "LearnedMethod",
    "calinet",
    "finetune",
    "k_adapter",
    "ke",
    "kgeditor",
    "lookup",
    "mend",
    "slots",
    "zero_shot",
]
