"""An edit, as it is asked for, logged and reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kgflat.edit_log import FORMAT_VERSION
from kgflat.errors import KGFlatError
from kgflat.tables import html_table

type Record = dict[str, Any]  # an edit as the log holds it

# For each operation, the fields that it needs, and those that it may have beside a note.
OPERATIONS = {
    "add": (("head", "relation", "tail"), ("time",)),
    "remove": (("head", "relation", "tail"), ("time",)),
    "replace": (("relation", "old", "new"), ("head", "tail", "time")),
    "add_entity": (("name",), ("description", "entity")),
    "add_relation": (("name",), ("description", "relation")),
}
ARGUMENTS = ("head", "relation", "tail", "old", "new", "time", "entity", "name", "description", "note")
_MOST_SHOWN = 20  # edits, in a notebook


class Check(NamedTuple):
    """One fact of an edit, asked from one end.

    Attributes:
        fact: (head, relation, tail) or (head, relation, tail, time), in ids.
        direction: The end that was asked for, "tail" or "head".
        added: Whether the edit added the fact, or else removed it.
        before: The answer's rank, filtered by the known facts, and None past 40.
        after: The same with the edit.
        passed: Whether the search proved that the answer is where the edit wants it.
        exact: False where the search's node budget ran out. A rank may then be better than it says.
    """

    fact: tuple[str, ...]
    direction: str
    added: bool
    before: int | None
    after: int | None
    passed: bool
    exact: bool = True

    def ranks_as_text(self) -> tuple[str, str]:
        """Before and after."""
        before, after = (
            str(rank or "far") + " or better" * (not self.exact and rank != 1) for rank in self[3:5]
        )
        return before, after


@dataclass(frozen=True)
class Edit:
    """An operation with its arguments. Once it is applied, entities and relations are given by their ids.

    Attributes:
        op: "add", "remove", "replace", "add_entity" or "add_relation". The fields from `head` to `note` are
            the arguments of the `Editor`'s method of that name, and None where it has none.
        id: Its number in the log. None for an edit that did not take.
        made: When, in UTC. An edit that has this before it is applied is being replayed.
        checks: Of each of its facts, from both ends. The log does not keep them.
        source: Where it was read, such as "edits.csv, line 7".
    """

    op: str
    head: str | None = None
    relation: str | None = None
    tail: str | None = None
    old: str | None = None
    new: str | None = None
    time: str | None = None  # the fact's
    entity: str | None = None  # the id of an added one
    name: str | None = None
    description: str | None = None
    note: str | None = None
    id: int | None = None
    made: str | None = None
    checks: tuple[Check, ...] = field(default=(), compare=False)
    source: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.op not in OPERATIONS:
            raise self.error(f"unknown op {self.op!r}; choose from {', '.join(OPERATIONS)}")
        needed, optional = OPERATIONS[self.op]
        for name in ARGUMENTS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value).strip() or None)
            if getattr(self, name) is None and name in needed:
                raise self.error(f"{self.op} needs {', '.join(needed)}, and the {name} is missing")
            if getattr(self, name) is not None and name not in (*needed, *optional, "note"):
                raise self.error(f"{self.op} takes {', '.join(needed + optional)} and note, but no {name}")
        if self.op == "replace" and (self.head is None) == (self.tail is None):
            raise self.error(
                "replace needs either the head, to change the tail, or the tail, to change the head"
            )

    @property
    def took(self) -> bool:
        """Whether it passed its checks, and so was kept."""
        return self.id is not None

    def verdicts(self) -> list[tuple[tuple[str, ...], bool]]:
        """The facts that it decides, each with whether it is to hold."""

        def fact(end: str | None) -> tuple[Any, ...]:
            return (self.head or end, self.relation, self.tail or end, *([self.time] if self.time else []))

        if self.op == "replace":
            return [(fact(self.old), False), (fact(self.new), True)]
        return [(fact(None), self.op == "add")] if self.op in ("add", "remove") else []

    def record(self) -> Record:
        """As the log holds it."""
        return {
            name: value
            for name in ("id", "made", "op", *ARGUMENTS)
            if (value := getattr(self, name)) is not None
        }

    def error(self, problem: object) -> KGFlatError:
        """An error that names the edit's source."""
        return KGFlatError(f"{self.source}: {problem}" if self.source else str(problem))

    def __str__(self) -> str:
        if self.op == "replace":
            change = f"{self.old} -> {self.new}"
            parts = [self.head or change, self.relation, self.tail or change, self.time]
        else:
            parts = [self.name, self.head, None if self.name else self.relation, self.tail, self.time]
        return f"{self.op} ({', '.join(part for part in parts if part)})"

    def _repr_html_(self) -> str:
        rows = [
            (
                ", ".join(each.fact),
                "added" if each.added else "removed",
                each.direction,
                *each.ranks_as_text(),
            )
            for each in self.checks
        ]
        checks = html_table(["Fact", "Was", "Asked for", "Rank before", "Rank after"], rows)
        return Edits([self])._repr_html_() + checks * bool(rows)


class Edits(list[Edit]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        # Those that did not take come first, so that a long list cannot hide them.
        shown = sorted(self, key=lambda edit: edit.took)[:_MOST_SHOWN]
        rows = [(edit.id or "did not take", str(edit), edit.made, edit.note) for edit in shown]
        more = f"<p>and {len(self) - len(shown):,} more</p>" * (len(self) > len(shown))
        return html_table(["Id", "Edit", "Made", "Note"], rows) + more


def as_edit(record: Edit | Mapping[str, Any], source: str | None = None) -> Edit:
    """From a mapping of an operation's arguments and "op"."""
    if isinstance(record, Edit):
        return record
    where = f"{source}: " if source else ""
    if not isinstance(record, Mapping):
        raise KGFlatError(f"{where}an edit is a mapping with an op and its arguments, not {record!r:.80}")
    given = {str(key).strip().casefold(): value for key, value in record.items() if not _is_blank(value)}
    if "format_version" not in given:
        given.pop("made", None)  # only an exported log is a replay
    if str(version := given.pop("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise KGFlatError(f"{where}its format version is {version}, and this kgeditor reads {FORMAT_VERSION}")
    if unknown := given.keys() - {"op", "id", "made", *ARGUMENTS}:
        raise KGFlatError(f"{where}unknown field {min(unknown)!r}; an edit has op, {', '.join(ARGUMENTS)}")
    for name, value in given.items():
        if isinstance(value, bool | list | tuple | dict):
            raise KGFlatError(f"{where}the {name} must be text, not {value!r:.80}")
    op = str(given.get("op", "")).strip().casefold().replace("-", "_").replace(" ", "_")
    arguments: dict[str, Any] = {name: given.get(name) for name in (*ARGUMENTS, "made")}
    return Edit(op, **arguments, source=source)


def _is_blank(value: object) -> bool:
    """A DataFrame's empty cells are objects that print like this."""
    return not value if isinstance(value, str) else str(value) in ("None", "nan", "<NA>", "NaT")
