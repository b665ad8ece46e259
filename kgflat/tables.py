"""Tables for a terminal, a spreadsheet or a notebook, in which users' text stays text."""

import html
import re
from collections.abc import Iterable, Sequence


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """Right-aligns every column but the last, which is free text of any width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths, strict=False), printable(row[-1])]) for row in rows]


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def no_formula(value: object) -> object:
    """A cell of a CSV file. An apostrophe goes before any text that a spreadsheet would evaluate."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+@-]", value) else value


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table for `_repr_html_`. Numbers are aligned right, floats have four decimals, and None is blank."""
    lines = [[_cell("th", title) for title in header], *([_cell("td", cell) for cell in row] for row in rows)]
    head, *body = (f"<tr>{''.join(cells)}</tr>" for cells in lines)
    # Without these classes, a notebook would typeset the text between two dollar signs.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}<thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def _cell(tag: str, value: object) -> str:
    text = "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    side = "right" if isinstance(value, int | float) else "left"
    return f'<{tag} style="text-align: {side}">{html.escape(printable(text))}</{tag}>'
