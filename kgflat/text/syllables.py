"""Stands a word in for each Chinese, Japanese or Korean character that the backbone lacks.

In bytes such a character takes three tokens, which mean nothing to the backbone and which it shares with
hundreds of others. A word is one token that the backbone already tells apart, and is learned far sooner.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate

_FIRST, _LAST = 0x3040, 0xD7A3  # from the kana, through the Chinese characters, to the Korean syllables
_SYLLABLE = re.compile(f"[{chr(_FIRST)}-{chr(_LAST)}]")
_WORD = re.compile("▁[A-Za-z]{3,}")
_LEAST_SHARE = 0.01


def are_syllabic(names: Sequence[str]) -> bool:
    """Whether more than a stray few of these names hold such characters."""
    count = sum(not name.isascii() and _SYLLABLE.search(name) is not None for name in names)
    return count > _LEAST_SHARE * len(names)


class StandIns:
    """The choice depends on the vocabulary alone, so it holds for any graph."""

    def __init__(self, pieces: Collection[str]) -> None:
        words = sorted(f" {piece[1:]} " for piece in pieces if _WORD.fullmatch(piece))
        lacking = (code for code in range(_FIRST, _LAST + 1) if chr(code) not in pieces)
        self._table = {code: words[code % len(words)] for code in lacking} if words else {}

    def __call__(self, text: str) -> str:
        return text.translate(self._table)

    def source(self, text: str, length: int) -> str:
        """The start of `text` that became the first `length` characters."""
        ends = [0, *accumulate(len(self(character)) for character in text[:length])]
        return text[: bisect_left(ends, length)]
