"""The interface that evaluation and editors use, and the questions that users ask through it."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from kgflat.errors import KGFlatError, require_range
from kgflat.graph import Graph
from kgflat.graph.queries import AnswerIndex, Examples, among, candidate_mask, encode_query, examples_of
from kgflat.graph.timeline import Time
from kgflat.models import runs
from kgflat.models.devices import roominess
from kgflat.models.results import Prediction, RelationPrediction, Results, Suggestion
from kgflat.models.revision import no_facts, rescue_log
from kgflat.plugins import import_class
from kgflat.precision import Precision
lazy from kgflat.models.missing_facts import rank_relations, suggest

logger = logging.getLogger(__name__)

# With evidence, a query's new answers together weigh this much of one known answer, so those come first.
NEW_ANSWERS_WEIGHT = 0.25
_MAX_BATCH = 128
_MAX_CELLS = 2**23  # of a [queries, entities] array
_ANSWERS_PER_PASS = 16
_WORTH_PACKING = 200  # queries


class LinkPredictor(nn.Module, ABC):
    """A model of p(answer | query) on one graph.

    A backbone implements the abstract methods, which take arrays of indices: queries `[queries, 3]` as in
    `kgflat.graph.queries`, and masks `[queries, entities]`. A subclass declared with `key="mine"` is saved
    under that key, and loads wherever the class has been defined.
    """

    registry: ClassVar[dict[str, type[LinkPredictor]]] = {}
    key: ClassVar[str]

    def __init_subclass__(cls, key: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if key is not None:
            cls.key, LinkPredictor.registry[key] = key, cls

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph  # with the entities and relations that edits added
        self.trained_graph = graph
        self.added, self.removed = no_facts(), no_facts()  # by edits
        self.settings: dict[str, Any] = {}
        self.seen_revisions: set[str] = set()
        self.provenance: dict[str, Any] = {}  # how it was trained: config, seed and library versions

    @staticmethod
    def imported(class_path: str) -> type[LinkPredictor]:
        """A run names its class only by a key, so a user's own must be imported before the run is opened."""
        return import_class(class_path, LinkPredictor)  # type: ignore[type-abstract]

    @classmethod
    def create(cls, graph: Graph, settings: dict[str, Any]) -> Self:
        """An untrained predictor that remembers its constructor's further arguments."""
        predictor = cls(graph, **settings)
        predictor.settings = settings
        return predictor

    @abstractmethod
    def log_probs(self, examples: Examples, hide_answers: bool = False) -> Tensor:
        """Each example's log-probability, differentiably.

        With `hide_answers` the examples are training facts, each scored as if the graph lacked it.
        """

    @abstractmethod
    def top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The best allowed entities and their log-probabilities, `[queries, k]`, padded with -1 and -inf."""

    @abstractmethod
    def ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> Tensor:
        """Each example's rank among its query's rivals, or `cap + 1` past the cap. Ties count against it."""

    @abstractmethod
    def ffn_sites(self) -> dict[str, nn.Module]:
        """The network's modules to whose output an extra FFN can add, from the lowest to the last."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Store everything but the graph in an empty folder, without pickle."""

    @classmethod
    @abstractmethod
    def read(cls, folder: Path, graph: Graph) -> Self:
        """The inverse of `write`."""

    def budgeted_top_k(self, queries: np.ndarray, allowed: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        """`top_k`, and for which queries a node budget cut the search short, `[queries]`."""
        return *self.top_k(queries, allowed, k), allowed.new_zeros(len(queries))

    def budgeted_ranks(self, examples: Examples, rivals: Tensor, cap: int | None) -> tuple[Tensor, Tensor]:
        """`ranks`, and which of them may be too high because a node budget ran out, `[examples]`."""
        return self.ranks(examples, rivals, cap), rivals.new_zeros(len(examples))

    @property
    def rank_limit(self) -> int | None:
        """The last rank that this predictor can tell, if there is one."""
        return None

    @property
    def candidates_ranked(self) -> str:
        return "all entities"

    @property
    def has_evidence(self) -> bool:
        """Whether the training graph around a query adds to the network's logits."""
        return False

    @property
    def uses_network(self) -> bool:
        """False where the evidence answers alone."""
        return True

    def evidence_alone(self) -> AbstractContextManager[None]:
        """A context in which the network is switched off."""
        raise KGFlatError("this model has no evidence")

    def batch_size(self, results: int | None) -> int:
        """How many queries to pass at once, when so many results are needed of each (None for all)."""
        return roominess(self.device) * max(1, min(_MAX_BATCH, _MAX_CELLS // len(self.graph.entities)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """A context without dropout or gradients."""
        was_training, switches = self.training, any(module.training for module in self.modules())
        if switches:
            self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            if switches:
                self.train(was_training)

    def in_precision(self, precision: Precision) -> AbstractContextManager[None]:
        """A context in which this thread answers from a copy of the network's weights, which may not change.

        Args:
            precision: Of the network's matrix products. `bf16` and `int8` are faster, and round the scores.
                `fp32` changes no score, and speeds up single queries on an AMD processor with AVX-512.
        """
        if precision != "fp32":
            raise KGFlatError(f"this kind of model has only the precision fp32, not {precision!r}")
        return nullcontext()

    def packed(self) -> AbstractContextManager[None]:
        """`in_precision` for the precision that holds already. It pays for itself over many queries."""
        return nullcontext()

    def remembering(self) -> AbstractContextManager[None]:
        """A context in which the weights may not change, so what follows from them may be kept."""
        return nullcontext()

    def _packed_for(self, queries: int) -> AbstractContextManager[None]:
        return self.packed() if queries >= _WORTH_PACKING else nullcontext()

    @property
    def known(self) -> AnswerIndex:
        """The answers that the training facts give, as edits left them."""
        return self._trained_answers

    @cached_property
    def _trained_answers(self) -> AnswerIndex:
        return AnswerIndex(self.trained_graph.train, len(self.trained_graph.entities))

    def are_known(self, facts: np.ndarray) -> np.ndarray:
        """Whether training or an edit gave each of these facts `[facts, 4]`, and no edit removed it."""
        examples, known = examples_of(facts, ["tail"]), among(facts, self.added)
        for row in np.flatnonzero(self.known.counts(examples[:, :3])):
            known[row] = self.known.mask(examples[row : row + 1, :3])[0, examples[row, 3]]
        return known

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        time: Time | None = None,
        k: int = 10,
        candidates: Iterable[str] | None = None,
        include_known: bool = True,
    ) -> Results[Prediction]:
        """The `k` best tails for a head, or heads for a tail, given by id or name.

        The list's `exact` is False where the search may have missed better answers.

        Args:
            time: Required on a temporal graph.
            candidates: The only entities that may be answers. Their scores stay what they were.
            include_known: Whether answers that complete a training fact or an added one are returned too.
        """
        query = {"head": head, "relation": relation, "tail": tail, "time": time}
        return self.predict_batch([query], k=k, candidates=candidates, include_known=include_known)[0]

    def predict_batch(
        self,
        queries: Iterable[Mapping[str, Any] | Sequence[Any]],
        *,
        k: int = 10,
        candidates: Iterable[str] | None = None,
        include_known: bool = True,
    ) -> list[Results[Prediction]]:
        """`predict` for many queries: dicts of its arguments, or facts with None for the end to predict."""
        require_range(1, None, k=k)
        graph, k = self.graph, min(k, len(self.graph.entities))
        rows = np.array([encode_query(graph, query) for query in queries], dtype=np.int64)
        eligible, size = candidate_mask(graph, candidates), self.batch_size(k)
        predictions: list[Results[Prediction]] = []
        with self.answering(), self._packed_for(len(rows)):
            for start in range(0, len(rows), size):
                predictions += self._predictions(rows[start : start + size], k, eligible, include_known)
        if self.rank_limit is None and (cut_short := sum(not results.exact for results in predictions)):
            logger.warning(
                "not exact: the node budget ran out for %d of %d queries, so better answers may exist",
                *(cut_short, len(predictions)),
            )
        return predictions

    def _predictions(
        self, queries: np.ndarray, k: int, eligible: np.ndarray, include_known: bool
    ) -> Iterator[Results[Prediction]]:
        known, ids, names = self.known.mask(queries), self.graph.entities, self.graph.entity_names
        found = self.budgeted_top_k(queries, self.tensor(eligible & (~known | include_known)), k)
        for is_known, entities, scores, cut_short in zip(
            known, *(part.tolist() for part in found), strict=True
        ):
            answers = (
                Prediction(ids[entity], names[entity], score, bool(is_known[entity]))
                for entity, score in zip(entities, scores, strict=True)
                if entity >= 0
            )
            yield Results(answers, exact=not cut_short and self.rank_limit is None)

    def score(self, facts: Iterable[Sequence[Any]]) -> list[float]:
        """log p(tail | head, relation) for each (head, relation, tail) or (head, relation, tail, time)."""
        return self.score_examples(examples_of(self.graph.encode(facts), ["tail"])).tolist()

    def score_examples(self, rows: np.ndarray) -> np.ndarray:
        """`log_probs` for any number of examples `[examples, 4]`, without gradients."""
        examples = Examples.group(rows, _ANSWERS_PER_PASS)
        scores = np.empty(len(examples))
        with self.answering(), self._packed_for(len(examples.queries)):
            for batch in examples.batches(self.batch_size(_ANSWERS_PER_PASS)):
                scores[batch.source_rows] = self.log_probs(batch).cpu().numpy()
        return scores

    def predict_relations(
        self, head: str, tail: str, *, time: Time | None = None, k: int = 10, include_known: bool = True
    ) -> list[RelationPrediction]:
        """The `k` likeliest relations for (head, ?, tail), given that there is one."""
        return self.predict_relations_batch([(head, tail, time)], k=k, include_known=include_known)[0]

    def predict_relations_batch(
        self, pairs: Iterable[Sequence[Any]], *, k: int = 10, include_known: bool = True
    ) -> list[list[RelationPrediction]]:
        """`predict_relations` for each (head, tail) or (head, tail, time)."""
        return rank_relations(self, pairs, k, include_known)

    def suggest(
        self,
        k: int = 20,
        *,
        entities: Iterable[str] | None = None,
        relations: Iterable[str] | None = None,
        time: Time | None = None,
        max_queries: int | None = None,
        progress: bool = True,
    ) -> Results[Suggestion]:
        """The `k` likeliest facts that neither training nor an edit has decided. Held-out facts play no part.

        The list's `exact` is False where a query's search may have missed better answers.

        Args:
            entities: Only facts with one of these as head or tail.
            relations: Only facts of these relations.
            time: Of the facts; required on a temporal graph.
            max_queries: How many queries to search, of those likeliest to lack an answer. By default 5,000,
                and fewer on a large graph or where the network runs.
        """
        with self.packed():
            return suggest(self, k, entities, relations, time, max_queries, progress)

    def save(self, run: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a run: a folder that `kgflat.load` opens with nothing else."""
        folder = Path(run).expanduser()
        runs.check_destination(folder, overwrite)
        self.write_run(folder)

    def write_run(self, folder: Path) -> None:
        """`save`, whatever the folder holds."""

        def write(staged: Path) -> None:
            self.write(staged)
            self.write_edits(staged)
            if (replaced := runs.model_folder(folder)) is not None:
                rescue_log(folder, replaced, self.seen_revisions)

        runs.write_run(folder, self.key, self.trained_graph, self.provenance, write)

    def write_edits(self, folder: Path) -> None:
        """Store the edits, if this kind of predictor takes any, beside what `write` stored."""

    def read_edits(self, folder: Path) -> None:
        """The inverse of `write_edits`."""

    def fingerprint(self) -> str:
        """A hash of the trained weights and their graph, which no edit changes."""
        digest = hashlib.sha256(f"{self.key} {self.trained_graph.content_hash}".encode())
        for name, tensor in sorted(self.state_dict().items()):
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    @staticmethod
    def load(run: str | PathLike[str]) -> LinkPredictor:
        """Open a run, on the CPU."""
        with runs.open_run(Path(run).expanduser()) as stored:
            if stored.key not in LinkPredictor.registry:
                raise KGFlatError(
                    f"{run} holds a {stored.key!r} model: import its class first, or name it with --predictor"
                )
            # Building the parts draws random numbers, which must not disturb the caller's seed.
            with torch.random.fork_rng(devices=[]):
                predictor = LinkPredictor.registry[stored.key].read(stored.folder, stored.graph)
            predictor.read_edits(stored.folder)
        predictor.provenance = stored.provenance
        return predictor.eval()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.graph!r})"
