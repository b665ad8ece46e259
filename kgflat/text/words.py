"""The words of each entity's name and description."""

import re
from array import array
from collections.abc import Sequence

import numpy as np
import regex

# A Chinese or Japanese character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.VERSION1)
_ASCII_WORD = re.compile("[a-z0-9]+")  # the same on such text, and several times faster
_STEM_LETTERS = 6
# A description's first words say what kind of thing it is, so a word's role is its place. 0 is the name.
_ROLES = [1] * 2 + [2] * 2 + [3] * 4 + [4] * 8 + [5] * 24
_NAME_WORDS = 24
_MAX_CHARACTERS = 1000


def entity_words(names: Sequence[str], descriptions: Sequence[str]) -> np.ndarray:
    """A row (entity, role, word) for the first occurrence of each word in a name, and in a description."""
    numbers: dict[str, int] = {}
    rows = array("i")
    for texts, roles in ((names, [0] * _NAME_WORDS), (descriptions, _ROLES)):
        for entity, text in enumerate(texts):
            if text:
                for role, stem in zip(roles, _stems(text[:_MAX_CHARACTERS].casefold()), strict=False):
                    rows.extend((entity, role, numbers.setdefault(stem, len(numbers))))
    return np.array(rows, dtype=np.int32).reshape(-1, 3)


def _stems(text: str) -> dict[str, None]:
    words = (_ASCII_WORD if text.isascii() else _WORD).findall(text)
    return {word.removesuffix("s")[:_STEM_LETTERS] if word.isalpha() else word: None for word in words}
