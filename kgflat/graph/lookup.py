"""Finds an entity or a relation by its id or its name."""

import textwrap
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import marisa_trie
lazy from rapidfuzz import fuzz, process, utils

from kgflat.errors import KGFlatError

_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 60  # of 100
_MAX_CANDIDATES = 10
_DESCRIPTION_WIDTH = 50


class Lookup:
    """An id wins over a name, and an exact name over one that differs in case."""

    def __init__(
        self, kind: str, ids: Sequence[str], names: Sequence[str], descriptions: Sequence[str] = ()
    ) -> None:
        self._kind = kind
        self._ids = ids
        self._names = names
        self._descriptions = descriptions
        self._index_by_id = {id_: index for index, id_ in enumerate(ids)}

    def index(self, id_or_name: object) -> int:
        text = str(id_or_name).strip()
        for spelling in (text, unicodedata.normalize("NFC", text)):
            if spelling in self._index_by_id:
                return self._index_by_id[spelling]
        any_case = sorted(index for (index,) in self._indices_by_name.get(name_key(text), []))
        matches: list[int] = [index for index in any_case if self._names[index] == text] or any_case
        if not matches:
            raise KGFlatError(f"unknown {self._kind} {text!r}{self._suggestions(text)}")
        if len(matches) > 1:
            raise KGFlatError(
                f"the {self._kind} name {text!r} is ambiguous; use an id: {self._candidates(matches)}"
            )
        return matches[0]

    @cached_property
    def _indices_by_name(self) -> marisa_trie.RecordTrie:
        records = ((name_key(name), (index,)) for index, name in enumerate(self._names))
        return marisa_trie.RecordTrie("<I", records)

    def _suggestions(self, text: str) -> str:
        choices = list(dict.fromkeys([*self._names, *self._ids]))
        scored = process.extract(
            text,
            choices,
            scorer=fuzz.QRatio,
            processor=utils.default_process,
            limit=_MAX_SUGGESTIONS,
            score_cutoff=_MIN_SIMILARITY,
        )
        similar = [choice for choice, _, _ in scored]
        # Edit distance finds typos, but not "South Korea" for "Korea".
        containing = sorted(
            (each for each in choices if text and text.casefold() in each.casefold()), key=len
        )
        near = list(dict.fromkeys([*similar[:1], *containing, *similar]))[:_MAX_SUGGESTIONS]
        return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""

    def _candidates(self, indices: Sequence[int]) -> str:
        listed = [self._describe(index) for index in indices[:_MAX_CANDIDATES]]
        if len(indices) > len(listed):
            listed.append(f"and {len(indices) - len(listed)} more")
        return ", ".join(listed)

    def _describe(self, index: int) -> str:
        description = self._descriptions[index] if self._descriptions else ""
        brief = textwrap.shorten(description, _DESCRIPTION_WIDTH, placeholder="...")
        return f"{self._ids[index]!r} ({brief!r})" if brief else repr(self._ids[index])


def name_key(name: str) -> str:
    """Ignores case and Unicode's alternative spellings. Escaped, because marisa-trie mishandles NUL."""
    return unicodedata.normalize("NFKD", name).casefold().encode("unicode_escape").decode("ascii")
