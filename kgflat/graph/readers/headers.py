"""Tells a row of column names from a fact."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

from kgflat.errors import KGFlatError
from kgflat.graph.readers.table import Table

logger = logging.getLogger(__name__)

_COLUMN_NAMES = (
    {"head", "h", "subject", "subj", "s", "source", "src", "from", "entity1", "e1", "node1"},
    {"relation", "r", "rel", "relationship", "predicate", "pred", "p", "property", "edge", "type", "label"},
    {"tail", "t", "object", "obj", "o", "target", "dst", "destination", "to", "entity2", "e2", "node2"},
    {"time", "timestamp", "ts", "date", "day", "year"},
)
_QUALIFIER = re.compile(r"(?<=.)(entity|node|type|label|name)?(id)?$")  # as in head_id or relation_type


def _role(name: str) -> int | None:
    """0 for a name of the head column, 1 for the relation, 2 for the tail and 3 for the time."""
    word = _QUALIFIER.sub("", re.sub(r"[\W_]", "", name.casefold()))
    return next((role for role, names in enumerate(_COLUMN_NAMES) if word in names), None)


def _is_column_word(name: str) -> bool:
    return len(name) > 1 and _role(name) is not None


def named_columns(names: Sequence[str], place: str) -> list[int] | None:
    """Where head, relation, tail and any time are, or None if `names` are not column names."""
    roles = [_role(name) for name in names]
    if any(roles.count(role) != 1 for role in range(3)):
        return None
    columns = [roles.index(role) for role in range(4) if role in roles]
    if others := [name for column, name in enumerate(names) if column not in columns]:
        raise KGFlatError(
            f"{place}: the column {others[0]!r} is not head, relation, tail or time;"
            " remove it, or name it 'time' if it holds times"
        )
    return columns


def without_header(facts: Table) -> Table:
    """Drops a first row of column names, and puts the columns in the order that facts have."""
    first = facts.row(0)
    # Single letters are common ids in toy graphs, so they name columns only in the usual orders.
    if all(len(name) == 1 for name in first[:3]) and "".join(first[:3]).lower() not in ("hrt", "htr", "spo"):
        return facts
    if first[3:] and any(character.isdigit() for character in first[3]):
        return facts
    columns = named_columns(first, facts.where(0))
    if columns is None:
        if all(_is_column_word(name) for name in first):
            raise facts.error(0, f"the header {first!r} must name a head, a relation and a tail column")
        return facts
    for row, cells in enumerate(zip(*facts.columns, strict=True)):
        if row and list(cells) == first:
            raise facts.error(row, "the header is repeated here; remove this line")
    return facts.without_first_row().select(columns)


def warn_of_unknown_headers(tables: Collection[Table]) -> None:
    """Column names that we do not know look like a fact which shares nothing with the others."""
    relation_counts = Counter(relation for table in tables for relation in table.columns[1][1:])
    relations_recur = max(relation_counts.values(), default=0) > 1
    for table in filter(len, tables):
        head, relation, tail = table.row(0)[:3]
        known_names = sum(_is_column_word(name) for name in (head, relation, tail))
        if not relations_recur and known_names < 2:
            continue  # so few facts that a lone one is no surprise
        if relation not in relation_counts and not any(
            entity in other.columns[end][1:] for entity in (head, tail) for other in tables for end in (0, 2)
        ):
            logger.warning(
                "%s: read %r as a fact, though it shares nothing with the others;"
                " if it is a header, name the columns head, relation and tail",
                table.where(0),
                (head, relation, tail),
            )
