"""KGEditor (Cheng and others, 2024): a hypernetwork generates an extra FFN for the edits at hand."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from kgeditor.hypernetwork.condition import Condition, edit_texts
from kgeditor.hypernetwork.generators import Anchored, Generator, Published
from kgeditor.hypernetwork.refining import refine
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import EditMethod, editable
from kgflat.errors import require_range
from kgflat.models import LinkPredictor
from kgflat.models.editable import EditablePredictor
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.text import Wording

_FIRST_REFINING_RATE = 5.0


@dataclass(frozen=True)
class HypernetworkConfig:
    """The settings of the hypernetwork.

    Args:
        generator: `published` changes an FFN of fixed width by the paper's formula. `anchored` generates one
            unit for each fork on the new answer's path.
        units: The width of the `published` FFN.
        condition_width: Of the vector into which the LSTM reads an edit.
        refining_steps: Steps of gradient descent on the generated values, unrolled in meta-training.
        both_directions: Whether each edit is also made from its fact's other end.
    """

    generator: Literal["anchored", "published"] = "anchored"
    units: int = 64
    condition_width: int = 64
    refining_steps: int = 0
    both_directions: bool = True

    def __post_init__(self) -> None:
        require_range(1, None, units=self.units, condition_width=self.condition_width)
        require_range(0, None, refining_steps=self.refining_steps)


class KGEditor(EditMethod, key="kgeditor"):
    """Each application starts from the unedited weights, and replaces the FFN of the one before."""

    def __init__(self, model: LinkPredictor, **settings: Any) -> None:
        config = self.config = HypernetworkConfig(**settings)
        super().__init__(model, **asdict(config))
        model = editable(model)
        width, (text,) = model.output_vectors()[0].shape[1], model.input_vectors([Wording("")])
        self.condition = Condition(text.shape[1], config.condition_width)
        self.generator: Generator = (
            Anchored(width, config.condition_width)
            if config.generator == "anchored"
            else Published(width, config.condition_width, config.units)
        )
        first_rate = torch.full((1,), math.log(_FIRST_REFINING_RATE))
        self.log_refining_rate = nn.Parameter(first_rate) if config.refining_steps else None

    @property
    def both_directions(self) -> bool:
        return self.config.both_directions

    def forward(self, texts: list[Tensor], trace: Trace, outputs: Outputs) -> ExtraFFN:
        ffn: ExtraFFN = self.generator(self.condition(texts), trace, outputs)
        if self.log_refining_rate is None:
            return ffn
        return refine(ffn, trace, outputs, self.config.refining_steps, self.log_refining_rate.exp()[0])

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        with torch.no_grad():
            model.ffn = self(
                edit_texts(model, edits), Trace.of_edits(model, edits), Outputs(*model.output_vectors())
            )
