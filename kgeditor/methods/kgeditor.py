"""KGEditor (Cheng and others, 2024): a hypernetwork generates an extra FFN for the edits at hand."""

import math
from itertools import zip_longest
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from kgeditor import rewording
from kgeditor.hypernetwork.condition import Condition, edit_texts
from kgeditor.hypernetwork.generators import Anchored, Generator, Published
from kgeditor.hypernetwork.losses import Change, Losses
from kgeditor.hypernetwork.refining import refine
from kgeditor.hypernetwork.traces import Outputs, Trace
from kgeditor.methods.base import last_sites
from kgeditor.methods.learned import LearnedMethod
from kgflat.errors import KGFlatError, require_range
from kgflat.models.editable import EditablePredictor
from kgflat.models.extra_ffn import ExtraFFN

_FIRST_REFINING_RATE = 5.0


class KGEditor(LearnedMethod, key="kgeditor"):
    def __init__(
        self,
        model: EditablePredictor,
        generator: Literal["anchored", "published"] = "anchored",
        units: int = 64,
        layer: int | None = None,
        condition_width: int = 64,
        refining_steps: int = 0,
        both_directions: bool = True,
        other_cases: bool = True,
    ) -> None:
        """
        Args:
            generator: `published` changes an FFN of fixed width by the paper's formula. `anchored` generates
                one unit for each fork on the new answer's path.
            units: The width of the `published` FFN.
            layer: Puts that FFN inside a layer, counted from the end: 1 is the last. It then runs uncached.
            condition_width: Of the vector into which the LSTM reads an edit.
            refining_steps: Steps of gradient descent on the generated values, unrolled in meta-training.
            both_directions: Whether each edit is also made from its fact's other end.
            other_cases: Whether `anchored` adds units where an edit fails on its name in another case.
        """
        super().__init__(model)
        require_range(1, None, units=units, condition_width=condition_width)
        require_range(0, None, refining_steps=refining_steps)
        if layer is not None and (generator != "published" or refining_steps):
            raise KGFlatError("only the `published` FFN, without refining, can be put inside a layer")
        require_range(1, len(model.ffn_sites()), layer=layer)
        site = None if layer is None else last_sites(model, layer)[0]
        self.refining_steps, self.both_directions = refining_steps, both_directions
        self.other_cases = other_cases and generator == "anchored"
        width = model.output_vectors()[0].shape[1]
        self.condition = Condition(model, condition_width)
        self.generator: Generator = (
            Anchored(width, condition_width)
            if generator == "anchored"
            else Published(width, condition_width, units, site)
        )
        first_rate = torch.full((1,), math.log(_FIRST_REFINING_RATE))
        self.log_refining_rate = nn.Parameter(first_rate) if refining_steps else None

    def calibrate(self, states: Tensor, vectors: Tensor) -> None:
        self.generator.calibrate(states, vectors)

    def forward(self, texts: list[Tensor], trace: Trace, outputs: Outputs) -> Change:
        change: Change = self.generator(self.condition(texts), trace, outputs)
        if self.log_refining_rate is None or not isinstance(change, ExtraFFN):
            return change
        return refine(change, trace, outputs, self.refining_steps, self.log_refining_rate.exp()[0])

    def change(self, model: EditablePredictor, edits: np.ndarray) -> None:
        super().change(model, edits)
        if not self.other_cases:
            return
        # A tokenizer that minds case reads a name in capitals as other words, whose states no key reaches.
        outputs, entities = Outputs.of(model), edits[:, 0].tolist()
        for wordings in zip_longest(*map(rewording.other_cases, model.wordings(entities))):
            some = edits[[wording is not None for wording in wordings]]
            ffn = model.change
            assert isinstance(ffn, ExtraFFN)
            with (
                model.reworded({e: w for e, w in zip(entities, wordings, strict=True) if w}),
                torch.no_grad(),
            ):
                trace = Losses(ffn, outputs).remainder(Trace.of_edits(model, some))
                if len(trace.target):
                    model.change = ffn.joined(self(edit_texts(model, some), trace, outputs))
