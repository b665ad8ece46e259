"""Plain-text tables in which users' text stays text."""

from collections.abc import Sequence


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Right-aligns every column but the last, which is free text of any width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), printable(row[-1])]) for row in rows]


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
