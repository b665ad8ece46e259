"""What each control of the page does: from the fields' text to HTML, and to new text for the fields."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate

from kgeditor.demo.session import Session
from kgeditor.demo.views import Views, completed
from kgeditor.log import Edit
from kgflat.errors import KGFlatError

_MOST_EDITS = 50  # listed at once


def _shown[**Arguments](
    action: Callable[Concatenate[Actions, Arguments], str],
) -> Callable[Concatenate[Actions, Arguments], str]:
    """Holds the model still until its result is rendered, and renders a mistake in its place."""

    @wraps(action)
    def shown(self: Actions, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        try:
            with self.session.current():
                return action(self, *args, **kwargs)
        except KGFlatError as error:
            return self.view("mistake", str(error))

    return shown


class Actions:
    def __init__(self, session: Session) -> None:
        self.session, self.view = session, Views(session)
        self.is_temporal = session.model.graph.timeline is not None

    @_shown
    def ask(self, direction: str, entity: str, relation: str, time: str, only_new: bool = False) -> str:
        given = {"tail" if direction == "head" else "head": entity or "", "relation": relation or ""}
        return self.view("answers", self.session.ask(not only_new, **given, time=time))

    @_shown
    def why(self, direction: str, head: str, relation: str, tail: str, time: str = "") -> str:
        return self.view(
            "why", self.session.why(direction, head=head, relation=relation, tail=tail, time=time)
        )

    @_shown
    def edit(self, form: Mapping[str, str]) -> str:
        """The form has all fields of every operation. For `replace` it holds the old fact."""
        op = form["op"]
        wanted = (
            ("name", "description", "entity") if op == "add_entity" else ("head", "relation", "tail", "time")
        )
        fields = {name: form.get(name) or "" for name in (*wanted, "note")}
        if op == "replace":
            fields["old"], fields["new"] = fields.pop(form["direction"]), form["new"] or ""
        return self.view("edited", *self.session.edit(op, **fields))

    @_shown
    def undo(self, id_: int) -> str:
        return self.view("undone", self.session.undo(id_))

    @_shown
    def history(self, search: str = "") -> str:
        log, words = self.session.log(), (search or "").casefold().split()
        found = [record for record in reversed(log) if not words or self._mentions(record, words)]
        return self.view("history", [Edit(**record) for record in found[:_MOST_EDITS]], len(found), len(log))

    def example_edit(self) -> dict[str, str]:
        """A form that would replace the first example's best answer by its best one that is not known."""
        try:
            found = self.session.ask(**self.session.examples[0])
        except KGFlatError:  # the first tab shows it
            return {}
        best, *others = found.best
        new = next(({"new": each.entity} for each in others if not each.known), {})
        return self.session.in_labels(completed(found.query, best.entity) | new)

    def _mentions(self, record: Mapping[str, Any], words: list[str]) -> bool:
        graph = self.session.model.graph
        ends = (record[end] for end in ("head", "tail", "old", "new") if end in record)
        names = [graph.entity_names[graph.entity_index(id_)] for id_ in ends]
        if "relation" in record:
            names.append(graph.relation_names[graph.relation_index(record["relation"])])
        text = " ".join([*(str(record[key]) for key in record.keys() - {"id", "made"}), *names]).casefold()
        return all(word in text or word == str(record["id"]) for word in words)
