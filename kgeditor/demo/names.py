"""Completes what is typed into a field, and tells entities of one name apart."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

import marisa_trie
import numpy as np

from kgflat.errors import KGFlatError
from kgflat.graph import Graph
from kgflat.tables import printable

Kind = Literal["entity", "relation"]

_MOST_WORDS = 8  # of a name, from which it can be typed
_CONSIDERED = 200  # matches of each sort, whatever the size of the graph
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_GAPS = re.compile(r"[\s\x00-\x1f\ud800-\udfff_/.,()-]+")


class Completer:
    """A trie of names, entered once for each word at which one may start typing."""

    def __init__(self, names: Sequence[str], facts: np.ndarray, first: int = 0) -> None:
        """`facts` counts those of each name. The names' indices start at `first`."""
        self._facts, self._first = facts, first
        self._busiest = (-facts).argsort(kind="stable")[:_CONSIDERED].tolist()
        keys = [f"{key}\t{index}" for index, name in enumerate(names) for key in _keys(name)]
        # The trie lists its heaviest branches first, so the first matches hold the well-known entities.
        weights = (1.0 + facts[[int(key.rpartition("\t")[2]) for key in keys]]) ** 2
        self._trie = marisa_trie.Trie(keys, weights=weights.tolist(), num_tries=1)

    def matches(self, typed: str) -> dict[int, tuple[int, int]]:
        """Indices, each with a key that sorts whole names first, then their starts, then later words."""
        text, found = " ".join(_words(typed)), dict[int, tuple[int, int]]()
        for sort, prefix in enumerate((f"^{text}\t", f"^{text}", f" {text}")):
            keys = islice(self._trie.iterkeys(prefix), _CONSIDERED)
            for index in (int(key.rpartition("\t")[2]) for key in keys) if typed.strip() else self._busiest:
                found.setdefault(self._first + index, (sort, -int(self._facts[index])))
        return found


def _words(text: str) -> list[str]:
    plain = text if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return _GAPS.sub(" ", plain.casefold()).split()


def _keys(name: str) -> Iterator[str]:
    words = _words(name)
    yield "^" + " ".join(words)
    for start in range(1, min(len(words), _MOST_WORDS)):
        yield " " + " ".join(words[start:])


class Named(NamedTuple):
    """An entity or a relation as the page shows it."""

    id: str
    label: str  # its name, followed by its id in brackets if the name alone could mean another
    description: str


class Names:
    """The entities or the relations of a graph. It never changes, so completion waits for no lock."""

    def __init__(self, graph: Graph, kind: Kind, trained: Names | None = None) -> None:
        """With the `trained` graph's names, only those that edits appended are indexed."""
        self._ids, self._names, self._descriptions, self._index = (
            (graph.entities, graph.entity_names, graph.entity_descriptions, graph.entity_index)
            if kind == "entity"
            else (graph.relations, graph.relation_names, ("",) * len(graph.relations), graph.relation_index)
        )
        first, earlier = (0, []) if trained is None else (len(trained._ids), trained._completers)
        columns = graph.train[:, ::2] if kind == "entity" else graph.train[:, 1]
        facts = np.bincount(columns.ravel(), minlength=len(self._ids))
        self._completers: list[Completer] = [*earlier, Completer(self._names[first:], facts[first:], first)]
        self._named(0)  # the graph builds its own index of names now, and not at the first keystroke

    def complete(self, typed: str, limit: int) -> list[Named]:
        found = {index: key for each in self._completers for index, key in each.matches(typed).items()}
        return [self._named(index) for index in sorted(found, key=found.__getitem__)[:limit]]

    def __getitem__(self, id_: str) -> Named:
        return self._named(self._index(id_))

    def id_of(self, typed: str) -> str:
        """From a label, a name or an id."""
        for bracket in re.finditer(r" \[(?=(.+)\]$)", typed):
            if bracket[1] in self._ids and self[bracket[1]].label == typed:
                return bracket[1]
        return self._ids[self._index(typed)]

    def _named(self, index: int) -> Named:
        id_, name = self._ids[index], self._names[index]
        label = f"{printable(name)} [{id_}]"
        with suppress(KGFlatError):
            # A field drops line breaks, and a name that ends in a bracket could pass for another's label.
            if name.isprintable() and not name.endswith("]") and self._index(name) == index:
                label = name
        return Named(id_, label, self._descriptions[index])
