"""What edits add to the logits of trie nodes, for one batch of queries."""

import torch
from torch import Tensor

from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.patch import Patch
from kgflat.models.slots import Fired
from kgflat.pairs import pair_logits
from kgflat.ragged import pick


class Offsets:
    """They are never scaled by the network's weight, so an edit holds where the network has no say."""

    def __init__(
        self,
        queries: int,
        fired: Fired | None,
        change: ExtraFFN | Patch | None,
        outputs: tuple[Tensor, Tensor] | None,
    ) -> None:
        """`outputs` are the predictor's output vectors, which only a `change` needs."""
        self._change, self._fired = change, fired
        if fired is not None:
            self._cells, order = ((fired.query << 32) + fired.branch).sort()
            self._offsets = fired.offset[order]
            self.edited = fired.query.bincount(minlength=queries) > 0  # [queries]
        if outputs is not None:
            self._vectors, self._output = outputs
            self._effects = None
            if isinstance(change, ExtraFFN) and not change.is_wide:
                self._effects = change.effects(self._vectors)
            self.edited = torch.ones(queries, dtype=torch.bool, device=self._vectors.device)

    def reach(self, query: Tensor, node: Tensor) -> Tensor:
        """Whether any offset may lie at each node or below it."""
        if self._change is not None:
            return torch.ones_like(node, dtype=torch.bool)
        # A slot's ancestors all have slots, up to the root.
        return self._slots(query, node)[1] | ((node == 0) & pick(self.edited, query))

    def __call__(self, states: Tensor | None, state: Tensor, query: Tensor, node: Tensor) -> Tensor:
        """For nodes `[nodes]`, each with its query and the index of its parent's state."""
        offsets = torch.zeros(len(node), device=node.device)
        if self._fired is not None:
            slot, found = self._slots(query, node)
            offsets = pick(self._offsets, slot) * found
        if self._change is None:
            return offsets
        assert states is not None
        output = pick(self._output, node)
        if isinstance(self._change, ExtraFFN):
            return offsets + self._change.offsets(states, self._vectors, state, output, self._effects)
        # The second half of a `TwinDecoder`'s states.
        return offsets + pair_logits(states.chunk(2, dim=1)[1], self._vectors, state, output)

    def _slots(self, query: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's slot, and whether it has one."""
        cells = (query << 32) + node
        slot = torch.searchsorted(self._cells, cells).clamp_max(len(self._cells) - 1)
        return slot, pick(self._cells, slot) == cells
