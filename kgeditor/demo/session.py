"""What the page can do with a run. It takes the text of the page's fields, and knows no HTML."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

import numpy as np

import kgflat
from kgeditor.comparison import Comparison, query_in_ids
from kgeditor.demo.names import Kind, Names
from kgeditor.editor import Editor
from kgeditor.log import Edit
from kgeditor.shared_run import SharedRun
from kgflat.errors import KGFlatError
from kgflat.explanation import Explanation, explain
from kgflat.graph.queries import encode_query, examples_of, firsts, sample
from kgflat.models import Prediction
from kgflat.models.editable import EditablePredictor

LONGEST_FIELD = 10_000  # characters
_ANSWERS, _EXAMPLES = 10, 4
_KINDS: dict[str, Kind] = {"relation": "relation", **dict.fromkeys(("head", "tail", "old", "new"), "entity")}


class Answers(NamedTuple):
    query: dict[str, Any]  # in ids
    best: list[Prediction]
    added: list[str]  # the answers that edits added to this query
    removed: list[str]


class Session:
    """All tabs share it. Each call first takes in the edits that other processes stored."""

    def __init__(self, run: Path, read_only: bool = False, device: str | None = None) -> None:
        self.run, self._shared, self._lock = run, SharedRun(run), RLock()
        self.model = model = kgflat.load(run, device)
        self._editor = None
        if not read_only and isinstance(model, EditablePredictor) and model.answers_compete:
            self._editor = Editor(model, shared=self._shared)
        self._graph = model.trained_graph
        self._trained = {kind: Names(self._graph, kind) for kind in set(_KINDS.values())}
        self.names = self._trained
        self._follow_graph()
        self.examples = self._examples()

    @property
    def can_edit(self) -> bool:
        return self._editor is not None

    @contextmanager
    def current(self) -> Iterator[None]:
        """A context in which the model has the run's edits, and no other thread uses it."""
        with self._lock:
            self._shared.refresh(self.model)
            self._follow_graph()
            yield

    def ask(self, include_known: bool = True, **fields: str | None) -> Answers:
        """The fields are the arguments of `predict`."""
        with self.current():
            model, query = self.model, self._in_ids(fields)
            best = model.predict(**query, k=_ANSWERS, include_known=include_known)
            row = encode_query(model.graph, query)
            added, removed = (
                [model.graph.entities[answer] for answer in rows[(rows[:, :3] == row).all(1), 3]]
                for rows in map(examples_of, (model.added, model.removed))
            )
            return Answers(query_in_ids(model.graph, np.array(row)), best, added, removed)

    def why(self, direction: str, **fact: str | None) -> Explanation:
        with self.current():
            return explain(self.model, **self._in_ids(fact), direction=direction, k=3)

    def edit(self, op: str, **fields: str | None) -> tuple[Edit, Comparison | None]:
        """The fields are the operation's arguments. A new entity has no comparison."""
        with self.current():
            editor = self._require_editor()
            (edit,) = editor.apply([{"op": op} | self._in_ids(fields)], strict=True)
            self._follow_graph()
            return edit, editor.compare(edit, k=6) if edit.verdicts() else None

    def undo(self, id_: int) -> Edit:
        with self.current():
            (edit,) = self._require_editor().undo(id_)
            self._follow_graph()
            return edit

    def log(self) -> tuple[dict[str, Any], ...]:
        """The records of the edits that stand, oldest first."""
        with self.current():
            return self.model.revision.log if isinstance(self.model, EditablePredictor) else ()

    def in_labels(self, fields: Mapping[str, str]) -> dict[str, str]:
        """From ids to the text that the page's fields show."""
        return {
            name: self.names[_KINDS[name]][id_].label if name in _KINDS else id_
            for name, id_ in fields.items()
        }

    def _require_editor(self) -> Editor:
        if self._editor is None:
            raise KGFlatError("this page is read-only")
        return self._editor

    def _follow_graph(self) -> None:
        if (graph := self.model.graph) is not self._graph:
            self.names = {kind: Names(graph, kind, names) for kind, names in self._trained.items()}
            self._graph = graph

    def _in_ids(self, fields: Mapping[str, str | None]) -> dict[str, Any]:
        given = {name: text for name, text in fields.items() if text is not None}
        for name, text in given.items():
            what = {"old": "answer to replace", "new": "new answer"}.get(name, name)
            if len(text) > LONGEST_FIELD:
                raise KGFlatError(f"the {what} is longer than {LONGEST_FIELD:,} characters")
            if name in _KINDS and not text.strip():
                raise KGFlatError(f"the {what} is missing; type a name, and pick one of the suggestions")
        return {
            name: self.names[_KINDS[name]].id_of(text) if name in _KINDS else text.strip() or None
            for name, text in given.items()
        }

    def _examples(self) -> list[dict[str, Any]]:
        """Queries with different relations. Those of validation facts leave the model something to infer."""
        graph = self.model.trained_graph
        facts = sample(graph.valid if len(graph.valid) else graph.train, 200, seed=0)
        degrees = np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities))
        facts = facts[(-degrees[facts[:, ::2]].min(1)).argsort(kind="stable")]  # well-known entities first
        facts = facts[firsts(facts[:, 1:2])][:_EXAMPLES]
        rows = [*examples_of(facts[:-1], ["tail"]), *examples_of(facts[-1:], graph.directions[-1:])]
        return [query_in_ids(graph, row) for row in rows]
