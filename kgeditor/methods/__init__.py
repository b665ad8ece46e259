"""The editing methods, one module each. Importing one registers it."""

from kgeditor.hypernetwork.losses import Losses, descend
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods import calinet, finetune, k_adapter, ke, kgeditor, lookup, mend, slots, zero_shot
from kgeditor.methods.base import EditMethod
from kgeditor.methods.learned import LearnedMethod
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.patch import Patch

__all__ = [
    "EditMethod",
    "ExtraFFN",
    "LearnedMethod",
    "Losses",
    "Outputs",
    "Patch",
    "Trace",
    "calinet",
    "descend",
    "finetune",
    "k_adapter",
    "ke",
    "kgeditor",
    "lookup",
    "mend",
    "slots",
    "zero_shot",
]
