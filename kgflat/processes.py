"""The processes that share one piece of work."""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor, distributed

from kgflat.errors import KGFlatError


@dataclass(frozen=True)
class Team:
    """By default this process alone. All members must call the methods that exchange values, in one order."""

    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> Team:
        """The program's process group. If there is none yet, that of a launcher such as torchrun, if any."""
        if not _has_group() and "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            distributed.init_process_group("gloo")  # only results are exchanged, on the CPU
            leave_group_at_exit()
        return cls(distributed.get_rank(), distributed.get_world_size()) if _has_group() else cls()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, sizes: np.ndarray) -> tuple[np.ndarray, float]:
        """The indices of this process's items, of which each holds so many examples, and a weight.

        The processes' mean losses, each times its weight, average to the mean loss of all examples. A process
        that is left without an item takes the first at no weight, since it must produce gradients too.
        """
        own = np.arange(self.rank, len(sizes), self.size)
        return own if len(own) else np.arange(1), float(self.size * sizes[own].sum() / sizes.sum())

    def gather[Item](self, value: Item) -> list[Item]:
        """Every process's value. Tensors must be on the CPU."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results for all items, each computed by one process."""
        parts = self.gather([function(item) for item in items[self.rank :: self.size]])
        return [parts[index % self.size][index // self.size] for index in range(len(items))]

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the processes, whose clocks and signals differ."""
        return self._reduce(values, "MAX")

    def mean(self, value: float) -> float:
        return self._reduce([value], "SUM")[0] / self.size

    def require_same(self, value: object, complaint: str) -> None:
        if any(other != value for other in self.gather(value)):
            raise KGFlatError(complaint)

    def on_first(self, action: Callable[[], object]) -> None:
        """Wait while the first process acts. Its `KGFlatError` is everyone's."""
        complaint = None
        try:
            if self.is_first:
                action()
        except KGFlatError as error:
            complaint = error
        if (complaint := self.gather(complaint)[0]) is not None:
            raise complaint

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        """A parameter that no process used keeps no gradient, and sparse gradients stay sparse."""
        if self.size == 1:
            return
        kinds = self.largest(*(0 if p.grad is None else 1 + p.grad.is_sparse for p in parameters))
        dense = [parameter for parameter, kind in zip(parameters, kinds, strict=True) if kind == 1]
        if dense:
            flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in dense])
            distributed.all_reduce(flat.div_(self.size))
            for parameter, gradient in zip(dense, flat.split([p.numel() for p in dense]), strict=True):
                parameter.grad = gradient.view_as(parameter)
        for table in (parameter for parameter, kind in zip(parameters, kinds, strict=True) if kind == 2):
            parts = self.gather(None if table.grad is None else table.grad.coalesce().cpu())
            total = reduce(torch.add, [part for part in parts if part is not None])
            table.grad = (total / self.size).to(table.device)

    def _reduce(self, values: Sequence[float], operation: str) -> list[float]:
        if self.size == 1:
            return list(values)
        device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
        tensor = torch.tensor(values, dtype=torch.float64, device=device)
        distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation))
        return tensor.tolist()


ALONE = Team()


def is_follower() -> bool:
    """Whether this process has joined a group, and is not the one that speaks for it."""
    return _has_group() and distributed.get_rank() > 0


def leave_group_at_exit() -> None:
    """A group that is still open can abort the interpreter as it shuts down."""
    atexit.register(lambda: distributed.destroy_process_group() if _has_group() else None)


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()
