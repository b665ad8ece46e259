"""Notices a first row that may be a title, or a header of unknown names, by comparing it with the rest."""

import re
from collections.abc import Sequence

import polars as pl

from kgflat.graph.readers.column_names import is_column_word, kind_of_end, names_a_kind, plain
from kgflat.graph.readers.table import Table, excerpt

FEW_ROWS = 20
_RARE_SHARE = 0.05
_COMPARED_ROWS = 30
_RELATION_LABELS = ("relation", "relationship", "predicate", "verb", "effect", "interaction", "association")
_HABITS = (r"\d", r"^\p{Lu}", r"[/:]")  # of spelling, which the ids of a column tend to share


def doubt_first_row(table: Table, ends: Sequence[int], training: Table | None, is_part: bool) -> str | None:
    """Why the first row may be no fact.

    Args:
        ends: The columns of head, relation and tail.
        training: The graph's facts in another file.
        is_part: Whether these are a few of a graph's facts, so that many share nothing with the others.
    """
    if len(table) < 2:
        return None
    cells = list(filter(None, table.row(0)))
    if not is_part and len(cells) > 2 and cells == [str(number) for number in range(len(cells))]:
        return f"{', '.join(cells[:3])} look like the numbers that pandas gives to columns"
    numeric = [index for index, column in enumerate(table.columns) if _starts_with_usual_number(column)]
    if set(numeric) - set(ends):  # a time or a score
        return None
    facts = table.select(ends)
    head, relation, tail = facts.row(0)
    heads, relations, tails = (
        pl.concat([column[1:], training.columns[index]]) if training else column[1:]
        for index, column in enumerate(facts.columns)
    )
    shown = ", ".join(map(excerpt, (head, relation, tail)))
    is_used, are_few = (relations == relation).any(), len(relations) < FEW_ROWS
    lone = [name for name in (head, tail) if not ((heads == name) | (tails == name)).any()]
    column_words = sum(map(is_column_word, (head, relation, tail)))
    are_names = not is_used and (column_words > 1 or plain(relation) in _RELATION_LABELS)
    if are_names or (not is_part and _ends_name_columns((head, tail), (heads, tails), lone, is_used)):
        return f"{shown} look like the names of columns"
    if is_used or is_part or (numeric and are_few):
        return None
    if len(lone) == 2 and relations.n_unique() < len(relations):
        return f"{shown} occur in no other row, as in a header"
    # An entity may be called like a column, so one lone end is enough where relations hardly ever are lone.
    if lone and not are_few and relations.is_unique().sum() < _RARE_SHARE * len(relations):
        return f"{excerpt(lone[0])} and {excerpt(relation)} occur in no other row, as in a header"
    return None


def _ends_name_columns(
    names: tuple[str, str], below: tuple[pl.Series, pl.Series], lone: Sequence[str], is_used: bool
) -> bool:
    """As in `drug,treats,disease`. Being rare is never enough, since many facts are.

    Args:
        lone: Those of the names that are in no other row.
        is_used: Whether the cell between them is a relation of other rows.
    """
    head, tail = kinds = list(map(kind_of_end, names))
    if not all(kinds):
        return False
    are_kinds = all(map(names_a_kind, kinds))
    is_numbered = any(name[-1].isdecimal() for name in names)  # as the ids of toy graphs are
    if are_kinds and not is_used and not is_numbered:
        return True
    if head == tail:
        if names[0] != names[1]:  # person1 and person2, unless there is a person3
            is_sibling = (column.str.to_lowercase().str.starts_with(head) for column in below)
            return len(lone) == 2 and not any(each.any() for each in is_sibling)
        loops_are_rare = (below[0] == below[1]).sum() < _RARE_SHARE * len(below[0])
        return are_kinds + bool(lone) + loops_are_rare > 1
    is_odd = [name in lone and _is_unlike(name, column) for name, column in zip(names, below, strict=True)]
    if are_kinds and any(is_odd):
        return True
    return len(lone) == 2 and all(odd or names_a_kind(kind) for odd, kind in zip(is_odd, kinds, strict=True))


def _is_unlike(name: str, column: pl.Series) -> bool:
    """Whether nearly all of many ids share a habit that this name lacks, as `DB00316` and `Paris` do."""
    lacking = (habit for habit in _HABITS if not pl.Series([name]).str.contains(habit).any())
    exceptions = ((~column.str.contains(habit)).sum() for habit in lacking)
    return len(column) >= FEW_ROWS and any(count < _RARE_SHARE * len(column) for count in exceptions)


def _starts_with_usual_number(column: pl.Series) -> bool:
    """Whether the first cell starts with a digit, and is written like one below it."""
    first, *others = (re.sub(r"\d+", "0", cell or "") for cell in column.head(_COMPARED_ROWS))
    return first.startswith("0") and first in others
