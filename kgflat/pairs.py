"""Products of chosen pairs of a state and a vector, such as a node's state and its child's output vector.

Without gradients, nothing here waits for the device.
"""

import warnings
from functools import cache

import torch
from torch import Tensor

from kgflat.matmul import linear
from kgflat.ragged import number, pick

_CELLS_PER_PAIR = 36  # of a full table, that cost as much as one product on its own
_ROWS_PER_READING = 32  # of a table, that cost as much as reading its vectors
# On a CPU, malloc maps fresh pages for every larger table, which takes longer than filling them.
_CPU_CELLS, _GPU_CELLS = 2**22, 2**28


def pair_logits(states: Tensor, vectors: Tensor, state: Tensor, vector: Tensor) -> Tensor:
    """For `[states, width]`, `[vectors, width]`, and the two indices of each pair."""
    if torch.is_grad_enabled():
        needed, column = number(vector, len(vectors))
        if 2 * len(needed) > len(vectors):  # copying most of them out would cost more than the other products
            return cells(states @ vectors.T, state, vector)
        return cells(states @ pick(vectors, needed).T, state, column)
    copies_too_much = not states.is_cpu and len(state) * states.shape[1] > _GPU_CELLS
    if copies_too_much or _CELLS_PER_PAIR * len(state) > (len(states) + _ROWS_PER_READING) * len(vectors):
        # Detached, they are no packed weight, so both ways multiply in single precision.
        return from_tables(states, vectors.detach(), state, vector, normalised=False)
    state, order = state.sort(stable=True)
    offsets = torch.searchsorted(state, torch.arange(len(states) + 1, device=state.device))
    products = listed_products(states.float(), vectors, offsets, pick(vector, order))
    return torch.empty_like(products).index_copy_(0, order, products)


def from_tables(states: Tensor, vectors: Tensor, state: Tensor, vector: Tensor, normalised: bool) -> Tensor:
    """The same, out of the products with all vectors, over which they may be `normalised` by a softmax."""
    rows = max(1, (_CPU_CELLS if states.is_cpu else _GPU_CELLS) // len(vectors))
    rows = 2 ** (rows.bit_length() - 1)  # a length that needs no padding
    logits = torch.zeros(len(state), device=state.device)
    for first in range(0, len(states), rows):
        table = linear(states[first : first + rows], vectors).float()
        if normalised:
            table = torch.log_softmax(table, 1, out=None if table.requires_grad else table)
        logits = cells(table, (state - first).clamp_(0, len(table) - 1), vector).where(state >= first, logits)
    return logits


def listed_products(states: Tensor, vectors: Tensor, offsets: Tensor, vector: Tensor) -> Tensor:
    """Of each state i with the vectors `vector[offsets[i] : offsets[i + 1]]`, which may repeat."""
    # cuSPARSE promises nothing for a repeated column.
    return (_in_place if states.is_cpu else _from_copies)(states, vectors, offsets, vector)


def _in_place(states: Tensor, vectors: Tensor, offsets: Tensor, vector: Tensor) -> Tensor:
    _silence_sparse_warning()
    shape, zeros = (len(states), len(vectors)), states.new_zeros(len(vector))
    wanted = torch.sparse_csr_tensor(offsets, vector, zeros, shape, device="cpu", check_invariants=False)
    return torch.sparse.sampled_addmm(wanted, states, vectors.T).values()


def _from_copies(states: Tensor, vectors: Tensor, offsets: Tensor, vector: Tensor) -> Tensor:
    own = states.repeat_interleave(offsets.diff(), dim=0, output_size=len(vector))
    return own.mul_(pick(vectors, vector)).sum(1)


@cache
def _silence_sparse_warning() -> None:
    """torch says once in a process that its sparse tensors are in beta."""
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def cells(table: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return pick(table.flatten(), row * table.shape[1] + column)
