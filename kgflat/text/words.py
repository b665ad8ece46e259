"""The words of each entity's name and description."""

from collections.abc import Sequence

import numpy as np
import regex

# A Chinese or Japanese character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.VERSION1)
_STEM_LETTERS = 6
# A description's first words say what kind of thing it is, so a word's role is its place. 0 is the name.
_ROLES = [1] * 2 + [2] * 2 + [3] * 4 + [4] * 8 + [5] * 24
_NAME_WORDS = 24
_MAX_CHARACTERS = 1000


def entity_words(names: Sequence[str], descriptions: Sequence[str]) -> np.ndarray:
    """A row (entity, role, word) for the first occurrence of each word in a name, and in a description."""
    numbers: dict[str, int] = {}
    rows: list[int] = []
    for texts, roles in ((names, [0] * _NAME_WORDS), (descriptions, _ROLES)):
        for entity, text in enumerate(texts):
            words = _WORD.findall(text[:_MAX_CHARACTERS].casefold())
            stems = dict.fromkeys(
                word.removesuffix("s")[:_STEM_LETTERS] if word.isalpha() else word for word in words
            )
            for role, stem in zip(roles, stems, strict=False):
                rows += entity, role, numbers.setdefault(stem, len(numbers))
    return np.array(rows, dtype=np.int32).reshape(-1, 3)
