"""The precisions in which a network can multiply. Scores are summed in single precision under all of them."""

from typing import Literal, TypeAlias, get_args

Precision: TypeAlias = Literal["fp32", "bf16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
