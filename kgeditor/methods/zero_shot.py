"""The control: what the metrics give a model that is left alone."""

import numpy as np

from kgeditor.methods.base import EditMethod
from kgflat.models.editable import EditablePredictor


class ZeroShot(EditMethod, key="zero-shot"):
    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        pass
