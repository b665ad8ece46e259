"""Turns the arguments of a Python call into the options of the command that does the work."""

import json
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import torch

from kgflat.errors import KGFlatError
from kgflat.recipes import with_recipes


def fit_arguments(shortcuts: Mapping[str, Any], **groups: Mapping[str, Any]) -> list[str]:
    """A shortcut that is None is left out. The groups override the shortcuts."""
    options = {key: value for key, value in shortcuts.items() if value is not None}
    for group, values in groups.items():
        options |= {f"{group}.{key}": value for key, value in values.items()}
    return with_recipes([f"--{key}={_as_argument(key, value)}" for key, value in options.items()])


def _as_argument(key: str, value: Any) -> str:
    if isinstance(value, str | os.PathLike | torch.device):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if isinstance(value, timedelta):
        return f"00:00:00:{value.total_seconds():.0f}"
    try:
        return json.dumps(value, default=lambda v: v.item() if isinstance(v, np.generic) else os.fspath(v))
    except TypeError:
        raise KGFlatError(
            f"{key} takes plain values as in a YAML file; give an object by its class_path"
        ) from None
