"""The examples that are ranked before and after each batch of edits."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgeditor.nearby import for_scoring
from kgflat.cache import Arrays, cached
from kgflat.graph import EditSet
from kgflat.graph.edits import NO_ANSWER, as_edits
from kgflat.graph.queries import AnswerIndex, Examples, turned
from kgflat.models import LinkPredictor
from kgflat.ranking import best_answers

LOCALITY_PER_EDIT = 4
_OF_EDITS = ("edit", "raw_edit", "inverse")


class Probes(NamedTuple):
    """Every field has one item for each probe."""

    name: np.ndarray  # what it measures; `raw_` marks one that is never filtered
    batch: np.ndarray
    rows: np.ndarray  # [probes, 5], as edits: an old answer is a rival even where it is a training fact
    before: np.ndarray  # its rank under the unedited model

    @classmethod
    def around(
        cls,
        edits: np.ndarray,
        batches: np.ndarray,
        locality: np.ndarray,
        ranker: Ranker,
        cap: int,
        random: np.random.Generator,
    ) -> Probes:
        """For these edits, each in its batch. What is to be retained was within `cap` before."""
        count = min(LOCALITY_PER_EDIT * np.bincount(batches).max(), len(locality))
        turns = np.arange(count * (batches.max() + 1))
        # Each locality query has its turn before any has a second.
        locality = random.permutation(locality)[: len(turns)]
        predictions = np.column_stack([locality[:, :3], ranker.predictions(locality[:, :3])])
        locality, predictions = locality[turns % len(locality)], predictions[turns % len(locality)]
        around = for_scoring(ranker.edit_set)
        parts = {
            "edit": (batches, edits),
            "raw_edit": (batches, edits),
            "inverse": (batches, as_edits(turned(edits))),
            "locality": (turns // count, as_edits(locality)),
            "raw_locality": (turns // count, as_edits(locality)),
            "prediction": (turns // count, as_edits(predictions)),
            "same_entity": (batches, as_edits(around.sharing_entity(edits, random))),
            "same_relation": (batches, as_edits(around.sharing_relation(edits, random))),
        }
        name = np.repeat(list(parts), [len(batch) for batch, _ in parts.values()])
        batch, rows = (np.concatenate(field) for field in zip(*parts.values(), strict=True))
        probes = cls(name, batch, rows, batch).take(rows[:, 3] >= 0)
        probes = probes._replace(before=ranker.unedited(probes, cap))
        return probes.take(np.isin(probes.name, _OF_EDITS) | (probes.before <= cap))

    def take(self, index: np.ndarray) -> Probes:
        return Probes(*(field[index] for field in self))

    def first(self, count: int, names: Sequence[str]) -> Probes:
        """Some of each name, spread evenly over the batches."""
        places = (np.flatnonzero(self.name == name) for name in names)
        return self.take(
            np.concatenate([index[:: max(1, len(index) // max(1, count))][:count] for index in places])
        )


class Ranker:
    """Ranks probes under the model as it is at the time."""

    def __init__(self, model: LinkPredictor, edit_set: EditSet, filtered: bool, cache: bool) -> None:
        """With `cache`, the model is the edit set's base, and what it says unedited is kept on disk."""
        self.model, self.edit_set, self._filtered, self._cache = model, edit_set, filtered, cache
        self._true = AnswerIndex(edit_set.true_facts(), len(model.graph.entities))
        self.inexact = 0  # how many of its ranks the node budget left open

    def unedited(self, probes: Probes, cap: int | None) -> np.ndarray:
        """The ranks, before any edit is made."""
        return self._kept(
            lambda: self(probes, cap), cap, self._filtered, probes.name.tolist(), probes.rows.tolist()
        )

    def predictions(self, queries: np.ndarray) -> np.ndarray:
        """Each query's best answer outside the training facts, `[queries, 1]`, before any edit is made."""
        return self._kept(lambda: best_answers(self.model, queries, self.model.known, 1), queries.tolist())

    def _kept(self, compute: Callable[[], np.ndarray], *question: object) -> np.ndarray:
        if not self._cache:
            return compute()
        # The origin holds the base model's fingerprint and its options.
        search = repr(getattr(self.model, "search", None))
        model = self.edit_set.origin, search, self.model.candidates_ranked, self.model.device.type
        source = json.dumps([model, self.edit_set.content_hash(), question]).encode()
        earlier = self.inexact

        def prepare() -> Arrays:
            return {"found": compute(), "inexact": np.array([self.inexact - earlier])}

        arrays = cached([source], prepare)
        self.inexact = earlier + int(arrays["inexact"][0])
        return arrays["found"]

    def __call__(self, probes: Probes, cap: int | None) -> np.ndarray:
        """`cap + 1` past the cap."""
        model, rows = self.model, probes.rows
        is_raw = np.strings.startswith(probes.name, "raw_") | (not self._filtered)
        # A probe's answer is true, so where its query has no other, there is nothing to filter.
        is_raw &= (self._true.counts(rows[:, :3]) > 1) | (probes.name == "prediction")
        # Probes with the same query and rivals share one search, and equal probes one rank.
        asked = np.column_stack([rows[:, :3], is_raw, rows[:, 4], rows[:, 3]])
        asked, copy = np.unique(asked, axis=0, return_inverse=True)
        searches, starts = np.unique(asked[:, :5], axis=0, return_index=True)
        examples = Examples(
            searches, np.append(starts, len(asked)), asked[:, 5].copy(), np.arange(len(asked))
        )
        ranks = np.empty(len(asked), dtype=np.int64)
        for batch in examples.batches(model.batch_size(cap)):
            queries, (raw, old) = batch.queries[:, :3].copy(), batch.queries[:, 3:].T
            rivals = ~self._true.mask(queries) | (raw[:, None] == 1)
            rivals[old != NO_ANSWER, old[old != NO_ANSWER]] = True
            with model.answering():
                found, cut_short = model.budgeted_ranks(
                    replace(batch, queries=queries), model.tensor(rivals), cap
                )
            ranks[batch.source_rows] = found.cpu()
            self.inexact += int(cut_short.sum())
        return ranks[copy]
