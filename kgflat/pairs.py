"""Products of chosen pairs of a state and a vector, such as a node's state and its child's output vector.

Without gradients, nothing here waits for the device.
"""

import warnings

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
    if _CELLS_PER_PAIR * len(state) > (len(states) + _ROWS_PER_READING) * len(vectors):
        return from_tables(states, vectors, state, vector, normalised=False)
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
    """Of each state i with the vectors `vector[offsets[i] : offsets[i + 1]]`, none of which is copied."""
    with warnings.catch_warnings(action="ignore"), torch.autocast(states.device.type, enabled=False):
        # torch warns that its sparse tensors are in beta.
        wanted = torch.sparse_csr_tensor(
            offsets,
            vector,
            states.new_zeros(len(vector)),
            (len(states), len(vectors)),
            check_invariants=False,
        )
        return torch.sparse.sampled_addmm(wanted, states, vectors.T).values()


def cells(table: Tensor, row: Tensor, column: Tensor) -> Tensor:
    return pick(table.flatten(), row * table.shape[1] + column)
