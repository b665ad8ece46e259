"""Where a model runs."""

import torch

from kgflat.errors import KGFlatError, first_line
from kgflat.precision import PRECISIONS, Precision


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


def require_precision(precision: Precision, device: torch.device) -> None:
    """Refuse one that would only be slower on this hardware."""
    if precision not in PRECISIONS:
        raise KGFlatError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    if precision == "bf16" and not multiplies_bf16(device):
        raise KGFlatError(f"this {device.type} has no bf16 instructions; choose another precision")
    if precision == "int8" and not multiplies_int8(device):
        raise KGFlatError("int8 needs an x86 processor with VNNI instructions; choose another precision")


def multiplies_int8(device: torch.device) -> bool:
    """Without VNNI, sums of such products would overflow."""
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def roominess(device: torch.device) -> int:
    """How many times a CPU's batch this device takes. A GPU spends a small one waiting for launches."""
    return 1 if device.type == "cpu" else 2
