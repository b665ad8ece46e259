"""What a backbone adds to the predictor interface so that it can be edited."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from kgflat.errors import KGFlatError
from kgflat.files import replace_file
from kgflat.graph import SPLITS, Graph
from kgflat.graph.queries import AnswerIndex, Examples, among
from kgflat.matmul import Linear, packing, precision_of
from kgflat.models import revision
from kgflat.models.devices import require_precision
from kgflat.models.extra_ffn import ExtraFFN
from kgflat.models.forks import Forks
from kgflat.models.keys import Features
from kgflat.models.memo import Item, Memo
from kgflat.models.patch import Patch, is_patched
from kgflat.models.predictor import LinkPredictor
from kgflat.models.revision import Revision, no_facts
from kgflat.models.slots import Fired
from kgflat.precision import Precision
from kgflat.ragged import pick
from kgflat.scoped import Scoped
from kgflat.text import Wording

# An added entity's probability under any query, until an edit raises it, times the number of entities.
NEWCOMER_SHARE = 1e-3
CHANGE_FILES = _FFN_FILE, _PATCH_FILE = "ffn.safetensors", "patch.safetensors"
_KEYS_FILE = "keys.safetensors"
_MEMOS = Scoped[dict[Hashable, Memo]]("memos")
_PATCHING = RLock()  # a patch swaps weights that all threads read

# The last is a table that is consulted in place of the slots.
type Change = ExtraFFN | Patch | Callable[[np.ndarray], Fired | None]


class EditablePredictor(LinkPredictor):
    """A predictor whose logits take offsets from an extra FFN and from slots.

    `log_probs`, `top_k` and `ranks` must all add the offsets of `self.ffn`, of `self.patch` and of
    `self.fired(queries)`. None is in the state dict, which editing never touches.
    """

    answers_compete: ClassVar[bool] = True  # whether a query's answers share one distribution

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.change: Change | None = None  # what a benchmark's method made of the edits at hand
        self.taught = no_facts()  # the examples of those edits, `[edits, 4]`
        self._revision = Revision()
        self._known: AnswerIndex | None = None
        self._switched_off = False
        self.key_table: Tensor | None = None  # [rows, width]: see `kgflat.models.keys`
        self.rewordings: Mapping[int, Wording] = {}  # by entity: read instead of the graph's text

    @property
    @abstractmethod
    def paths(self) -> Tensor:
        """The branches that lead to each entity, `[entities, height]`, then -1."""

    @abstractmethod
    def forks(self, examples: Examples, with_states: bool) -> Forks:
        """The distinct forks of each query on the paths to its answers, with no offsets."""

    @abstractmethod
    def output_vectors(self) -> tuple[Tensor, Tensor]:
        """Vectors `[outputs, width]`, and each branch's row among them `[branches]`.

        A branch's offset is the product of its vector with the extra FFN's output.
        """

    @abstractmethod
    def wordings(self, entities: Sequence[int]) -> list[Wording]:
        """As much of these entities' own text as the network reads."""

    @abstractmethod
    def input_vectors(self, wordings: Sequence[Wording]) -> list[Tensor]:
        """The token embeddings that the network would read for each, `[tokens, width]`."""

    @abstractmethod
    def follow_graph(self) -> None:
        """Adapt to `self.graph`, which appends entities and relations to `self.trained_graph`, or none.

        The state dict must stay as it is. An added entity answers with `NEWCOMER_SHARE`, and is asked about
        by its text.
        """

    @property
    @abstractmethod
    def network(self) -> nn.Module:
        """What a patch may change. It holds the `ffn_sites`, and as its own parameters only token tables."""

    def patched_states(self, examples: Examples, forks: Forks, patch: Patch) -> Tensor:
        """The states of some of these examples' forks under a patch, differentiably."""
        with patch.on(self.network):
            patched = self.forks(examples, with_states=True)
        return pick(patched.states, patched.locate(forks.query, forks.first)[0])

    def in_precision(self, precision: Precision) -> AbstractContextManager[None]:
        if not any(isinstance(layer, Linear) for layer in self.network.modules()):
            return super().in_precision(precision)
        require_precision(precision, self.device)
        return packing(self.network, precision)

    @contextmanager
    def answering(self) -> Iterator[None]:
        with _PATCHING if isinstance(self.change, Patch) else nullcontext(), super().answering():
            yield

    def _apply(self, *args: Any, **options: Any) -> Self:
        """`to` takes the change along, which would otherwise be copied to the device for every batch."""
        super()._apply(*args, **options)
        if isinstance(self.change, ExtraFFN | Patch):
            self.change = self.change.to(self.device)
        return self

    def packed(self) -> AbstractContextManager[None]:
        return packing(self.network)

    def remembering(self) -> AbstractContextManager[None]:
        return _MEMOS.given(self, defaultdict(Memo)) if _MEMOS.of(self) is None else nullcontext()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """For editors, which ask the same queries again and again, and need scores that are not rounded."""
        with self.in_precision("fp32"), self.remembering():
            yield

    @property
    def remembers(self) -> bool:
        """Whether `remembered` keeps anything."""
        return _MEMOS.of(self) is not None and not is_patched(self.network)

    def remembered(
        self, what: str, keys: Sequence[Hashable], compute: Callable[[np.ndarray], Iterable[Item]]
    ) -> list[Item]:
        """Through the `Memo` of that name, within `remembering`."""
        if (memos := _MEMOS.of(self)) is None or not self.remembers:
            return list(compute(np.arange(len(keys))))
        with torch.no_grad():
            # An added entity's index may yet go to another, so each set of newcomers has its own.
            return memos[what, self.revision.entities, self.revision.relations](keys, compute)

    def as_read(self, rows: np.ndarray) -> list[Hashable]:
        """Keys for `remembered` of queries or examples, which tell a rewording from the graph's text."""
        return [(*row, self.rewordings.get(row[0])) for row in rows.tolist()]

    @property
    def ffn(self) -> ExtraFFN | None:
        return self.change.to(self.device) if isinstance(self.change, ExtraFFN) else None

    @property
    def patch(self) -> Patch | None:
        if not isinstance(self.change, Patch):
            return None
        if precision_of(self.network) != "fp32":  # rounding would pass for a part of the change
            raise KGFlatError("a model whose own weights an editor has changed answers only in fp32")
        return self.change.to(self.device)

    @property
    def revision(self) -> Revision:
        """The accumulated edits."""
        return self._revision

    @revision.setter
    def revision(self, new: Revision) -> None:
        old, self._revision = self._revision, new
        self.added, self.removed, self._known = new.added, new.removed, None
        self.seen_revisions.add(new.stamp)
        if (new.entities, new.relations) != (old.entities, old.relations):
            self.graph = new.grow(self.trained_graph)
            self.follow_graph()

    @property
    def known(self) -> AnswerIndex:
        if self._known is None:
            self._known = self._trained_answers.revised(len(self.graph.entities), self.added, self.removed)
        return self._known

    def require_competing_answers(self) -> None:
        if not self.answers_compete:
            raise KGFlatError(
                f"slots and `lookup` move probability between a query's answers, which a {self.key} model"
                " scores one by one; edit it with another method"
            )

    def fired(self, queries: np.ndarray) -> Fired | None:
        """The slots that these queries select, if any."""
        if not isinstance(self.change, ExtraFFN | Patch | None):
            return self.change(queries)
        if not len(self.revision.slots):
            return None
        return self.revision.slots.fire(
            queries, self.text_keys(self.read_as(queries[:, 0].tolist())), self.paths
        )

    def read_as(self, entities: Sequence[int]) -> list[Wording]:
        """`wordings`, or the rewordings that stand in for them."""
        own = zip(entities, self.wordings(entities), strict=True)
        return [self.rewordings.get(entity, wording) for entity, wording in own]

    def text_keys(self, wordings: Sequence[Wording]) -> Tensor:
        """Where these texts lie in the slots' key space, `[wordings, width]`."""
        assert self.key_table is not None
        return Features.of(wordings).keys(self.key_table)

    @contextmanager
    def reworded(self, rewordings: Mapping[int, Wording]) -> Iterator[None]:
        """A context in which queries about these entities are read in other words."""
        usual, self.rewordings = self.rewordings, rewordings
        try:
            yield
        finally:
            self.rewordings = usual

    @contextmanager
    def unedited(self) -> Iterator[None]:
        """A context in which every edit is switched off. Added entities and relations can still be named."""
        usual = self.change, self.taught, self.revision, self._switched_off
        blank = Revision(self.revision.entities, self.revision.relations, stamp="")
        self.change, self.taught, self.revision, self._switched_off = None, no_facts(), blank, True
        try:
            yield
        finally:
            self.change, self.taught, self.revision, self._switched_off = usual

    def require_switched_on(self, action: str) -> None:
        if self._switched_off:
            raise KGFlatError(f"cannot {action} within `unedited()`, where the model's edits would be lost")

    def edited_graph(self) -> Graph:
        """The graph as the edits have left it, on which a new model can be trained."""
        decided = np.concatenate([self.added, self.removed])
        train, valid, test = (facts[~among(facts, decided)] for facts in map(self.graph.split, SPLITS))
        return replace(self.graph, train=np.concatenate([train, self.added]), valid=valid, test=test)

    def write_run(self, folder: Path) -> None:
        self.require_switched_on("save")
        if not isinstance(self.change, ExtraFFN | Patch | None):
            raise KGFlatError("a look-up table is no part of the model, and cannot be saved with it")
        super().write_run(folder)

    def write_edits(self, folder: Path) -> None:
        if isinstance(self.change, ExtraFFN | Patch):
            name = _FFN_FILE if isinstance(self.change, ExtraFFN) else _PATCH_FILE
            safetensors.torch.save_file(self.change.tensors(), folder / name)
        if self.key_table is not None:
            if not (folder / _KEYS_FILE).exists():
                replace_file(folder / _KEYS_FILE, safetensors.torch.save({"table": self.key_table}))
            replace_file(folder / revision.FILE, self.revision.to_bytes())

    def read_edits(self, folder: Path) -> None:
        if (folder / _FFN_FILE).exists():
            self.change = ExtraFFN(**safetensors.torch.load_file(folder / _FFN_FILE))
        if (folder / _PATCH_FILE).exists():
            self.change = Patch.of_tensors(safetensors.torch.load_file(folder / _PATCH_FILE))
        stored = Revision.read(folder, self.revision)
        if stored is not None and stored is not self.revision:
            self.key_table = safetensors.torch.load_file(folder / _KEYS_FILE)["table"]
            self.revision = stored
