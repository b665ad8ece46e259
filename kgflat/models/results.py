"""What a model's answers look like to its user."""

from collections.abc import Iterable
from typing import NamedTuple

from kgflat.tables import html_table

_SHOWN_ROWS = 50


class Prediction(NamedTuple):
    """One answer to a query."""

    entity: str  # the id
    name: str
    score: float  # a log-probability
    known: bool  # whether it completes a training fact or an added one


class RelationPrediction(NamedTuple):
    """One relation that may lead from a head to a tail."""

    relation: str  # the id
    name: str
    score: float  # a log-probability among the relations
    known: bool


class Suggestion(NamedTuple):
    """A fact that the graph lacks."""

    head: str  # ids, like the next two
    relation: str
    tail: str
    head_name: str
    relation_name: str
    tail_name: str
    score: float  # higher is likelier, whatever the relation; it is no calibrated probability


class Results[Result: Prediction | RelationPrediction | Suggestion](list[Result]):
    """A list that a notebook shows as a table."""

    def __init__(self, rows: Iterable[Result] = (), exact: bool = True) -> None:
        super().__init__(rows)
        self.exact = exact  # False where the search may have missed better answers

    def _repr_html_(self) -> str | None:
        # The list is the user's to change, and None leaves its display to the notebook.
        if not self or not all(type(row) is type(self[0]) and hasattr(row, "_fields") for row in self):
            return None
        table, hidden = html_table(self[0]._fields, self[:_SHOWN_ROWS]), len(self) - _SHOWN_ROWS
        more = f"<p>and {hidden:,} more</p>" * (hidden > 0)
        return table + more + "<p>Not exact: better answers may exist.</p>" * (not self.exact)
