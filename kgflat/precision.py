"""The precisions in which a network can multiply. Scores are summed in single precision under all of them."""

from typing import Literal, get_args

type Precision = Literal["fp32", "bf16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision.__value__)
