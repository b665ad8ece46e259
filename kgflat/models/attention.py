"""The one step of a transformer layer that needs padding."""

import torch
from torch import Tensor
from torch.nn import functional as F

MASKED = -1e9  # finite, so that a row of padding gives no NaN


def mix(
    asking: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor,
    heads: int,
    dropout: float,
    scale: float | None,
) -> Tensor:
    """Attention within each row of `[rows, positions, inner]`. `bias` is added to the scores."""
    # These products are small and of ever new shapes, for which a CPU would spend longer preparing bf16.
    dtype = torch.float32 if asking.is_cpu else asking.dtype

    def by_head(part: Tensor) -> Tensor:  # [rows, heads, positions, head width]
        return part.to(dtype).unflatten(2, (heads, -1)).transpose(1, 2)

    with torch.autocast("cpu", enabled=False):
        mixed = F.scaled_dot_product_attention(
            by_head(asking), by_head(keys), by_head(values), bias.to(dtype), dropout, scale=scale
        )
    return mixed.transpose(1, 2).flatten(2)
