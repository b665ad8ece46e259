"""The one file from which a `fit` resumes: tensors and JSON, so that reading it runs no code."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor, nn

from kgflat.errors import KGFlatError, first_line
from kgflat.files import replacing
from kgflat.integrity import plain_files
from kgflat.models import runs

FORMAT_VERSION = 1
_FILE = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, Any]  # in JSON's types
    tensors: dict[str, Tensor]  # "weights/NAME" and "optimizer/PARAMETER/NAME"

    @classmethod
    def of(
        cls, state: dict[str, Any], model: nn.Module, optimizer: torch.optim.Optimizer | None
    ) -> Checkpoint:
        tensors = model.state_dict(prefix="weights/")
        if optimizer is not None:
            state = state | {"rates": [group["lr"] for group in optimizer.param_groups]}
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer/{index}/{name}": moment for name, moment in moments.items()}
        return cls(state, tensors)

    def restore_weights(self, model: nn.Module) -> None:
        try:
            model.load_state_dict(self._under("weights/"))
        except RuntimeError as error:
            raise KGFlatError("the checkpoint does not fit this model; has the backbone changed?") from error

    def restore_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if "rates" not in self.state:
            return
        moments: dict[int, dict[str, Tensor]] = {}
        for key, moment in self._under("optimizer/").items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = moment.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        for group, rate in zip(optimizer.param_groups, self.state["rates"], strict=True):
            group["lr"] = rate

    def write(self, run: Path) -> None:
        """A kill or a full disk leaves the one before."""
        state, tensors = json.dumps(self.state), _unshared(self.tensors)
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "state": state,
            "checksum": _checksum(state, tensors),
        }
        (run / runs.CHECKPOINT).mkdir(parents=True, exist_ok=True)
        with replacing(_path(run)) as staged:
            safetensors.torch.save_file(tensors, staged, metadata)

    @classmethod
    def read(cls, run: Path) -> Checkpoint | None:
        path = _path(run)
        if path not in list(plain_files(path.parent)):
            return None
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
            if (version := metadata["format_version"]) != str(FORMAT_VERSION):
                raise ValueError(f"it has format version {version}, and this kgflat reads {FORMAT_VERSION}")
            tensors = safetensors.torch.load_file(path)
            if _checksum(metadata["state"], tensors) != metadata["checksum"]:
                raise ValueError("it was altered after it was saved")
            return cls(json.loads(metadata["state"]), tensors)
        except Exception as error:
            raise KGFlatError(
                f"cannot resume from {path}: {first_line(error)}; delete it to start afresh"
            ) from error

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {
            key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)
        }


def has_checkpoint(run: Path) -> bool:
    return _path(run).exists()


def remove_checkpoint(run: Path) -> None:
    if (folder := run / runs.CHECKPOINT).is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _path(run: Path) -> Path:
    return run / runs.CHECKPOINT / _FILE


def _unshared(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """On the CPU. safetensors refuses tied weights, so those are copied."""
    unshared, seen = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        unshared[name] = tensor.to("cpu", copy=storage in seen).contiguous()
        seen.add(storage)
    return unshared


def _checksum(state: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(state.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
