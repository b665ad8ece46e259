"""Where a model runs."""

import torch

from kgflat.errors import KGFlatError, first_line


def choose_device(device: str | torch.device | None) -> torch.device:
    """The given device, once it is known to work; by default a GPU if there is one."""
    try:
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        # The search needs double precision, which Apple's GPUs lack.
        torch.empty(0, dtype=torch.float64, device=place)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise KGFlatError(f"cannot use the device {str(device)!r}: {first_line(error)[:150]}") from error
    return place
