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


def multiplies_bf16(device: torch.device) -> bool:
    """Whether the hardware has bf16 instructions. Emulated, bf16 is far slower than single precision."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
