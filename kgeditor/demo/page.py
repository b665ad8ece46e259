"""The page's layout in Gradio, and which action each control calls."""

import json
from collections.abc import Mapping
from typing import Any

import gradio as gr

from kgeditor.demo.actions import Actions
from kgeditor.demo.session import LONGEST_FIELD
from kgflat.errors import KGFlatError

_OPERATIONS = {
    "Replace an answer": "replace",
    "Add a fact": "add",
    "Remove a fact": "remove",
    "Add an entity": "add_entity",
}
# A button in rendered HTML clicks its component, and sends its `data-send` along.
_BUTTONS = """element.addEventListener("click", event => {
    const button = event.target.closest("[data-send]");
    if (button) trigger("click", {sent: button.dataset.send});
});"""
# The session has its own lock, and without Gradio's queue each action is one plain request.
_QUIETLY: dict[str, Any] = {"queue": False, "show_progress": "hidden", "api_visibility": "undocumented"}
_PATIENTLY: dict[str, Any] = _QUIETLY | {"show_progress": "minimal"}


def build_page(actions: Actions) -> gr.Blocks:
    with gr.Blocks(title="kgeditor", analytics_enabled=False) as page:
        _html(actions.view("header"))
        with gr.Tabs() as tabs:
            ask = _AskTab(page, actions)
            edit = _EditTab(page, actions) if actions.session.can_edit else None
            history = _HistoryTab(actions)
        if edit is not None:

            def correct(event: gr.EventData) -> dict[Any, Any]:
                try:
                    form = actions.session.in_labels(dict(json.loads(event.sent)))
                except KGFlatError as error:  # another tab has undone the entity
                    return {ask.result: actions.view("mistake", str(error))}
                return edit.filled(form) | {tabs: gr.Tabs(selected="edit"), edit.result: ""}

            ask.result.click(correct, None, [*edit.form.values(), tabs, edit.result, ask.result], **_QUIETLY)
            history.listed.click(lambda: "", None, edit.result, **_QUIETLY)  # it may be the edit undone
    return page


class _AskTab:
    def __init__(self, page: gr.Blocks, actions: Actions) -> None:
        with gr.Tab("Ask", id="ask") as tab:
            with gr.Row(elem_classes="fields"):
                direction = _choice("Ask for", {"the tail": "tail", "the head": "head"}, min_width=240)
                entity, relation = _field("Head", "entity"), _field("Relation", "relation")
                time = _field("Time", visible=actions.is_temporal)
                button = gr.Button("Ask", variant="primary", scale=0, min_width=100)
            only_new = gr.Checkbox(
                label="Hide the answers that are known facts", container=False, elem_classes="plain"
            )
            examples = _html(actions.view("examples"))
            self.result = _html(elem_id="answers")
        fields = [direction, entity, relation, time, only_new]

        def filled(index: int = 0) -> list[Any]:
            query = actions.session.in_labels(actions.session.examples[index])
            asked, given = ("tail", "head") if "head" in query else ("head", "tail")
            values = asked, query[given], query["relation"], query.get("time", ""), False
            return [*values, actions.ask(*values)]

        def chosen(event: gr.EventData) -> list[Any]:
            return filled(int(event.sent))

        def relabelled(asked: str) -> Any:
            return gr.update(label="Tail" if asked == "head" else "Head")

        def asked_again(asked: str, entity: str, *others: Any) -> Any:
            # Gradio also selects the tab as the page loads, while the fields are still empty.
            return actions.ask(asked, entity, *others) if entity else gr.skip()

        page.load(filled, None, [*fields, self.result], **_QUIETLY)
        examples.click(chosen, None, [*fields, self.result], **_QUIETLY)
        direction.change(relabelled, direction, entity, **_QUIETLY)
        # Coming back to the tab asks again, since edits may have changed the answers.
        tab.select(asked_again, fields, self.result, trigger_mode="always_last", **_PATIENTLY)
        triggers = [button.click, entity.submit, relation.submit, time.submit, only_new.input]
        gr.on(triggers, actions.ask, fields, self.result, trigger_mode="always_last", **_PATIENTLY)


class _EditTab:
    def __init__(self, page: gr.Blocks, actions: Actions) -> None:
        self.form: dict[str, Any] = {}
        form = self.form
        with gr.Tab("Edit", id="edit", render_children=True):
            with gr.Row(elem_classes="fields"):
                form["op"] = _choice("What to do", _OPERATIONS)
            with gr.Row(elem_classes="fields") as fact:
                form["head"] = _field("Head", "entity")
                form["relation"] = _field("Relation", "relation")
                form["tail"] = _field("Tail", "entity")
                form["time"] = _field("Time", visible=actions.is_temporal)
            with gr.Row(elem_classes="fields") as replacement:
                form["direction"] = _choice(
                    "Replace", {"the tail": "tail", "the head": "head"}, min_width=240
                )
                form["new"] = _field("With", "entity")
            with gr.Row(elem_classes="fields", visible=False) as newcomer:
                form["name"], form["description"] = _field("Name"), _field("Description (optional)")
                form["entity"] = _field("Id (only if the name is taken)")
            with gr.Row(elem_classes="fields"):
                form["note"] = _field("Note (optional)")
                button = gr.Button("Store the edit", variant="primary", scale=0, min_width=160)
            _html(actions.view("storage"))
            self.result = _html(elem_id="edited")

        def rows_for(op: str) -> list[Any]:
            return [
                gr.update(visible=shown)
                for shown in (op != "add_entity", op == "replace", op == "add_entity")
            ]

        def store(*values: str) -> str:
            return actions.edit(dict(zip(form, values, strict=True)))

        def undo(event: gr.EventData) -> str:
            return actions.undo(int(event.sent))

        fields = list(form.values())
        page.load(lambda: self.filled(actions.example_edit()), None, fields, **_QUIETLY)
        form["op"].change(rows_for, form["op"], [fact, replacement, newcomer], **_QUIETLY)
        button.click(None, None, self.result, js="""() => '<p class="kg notice">Storing the edit…</p>'""")
        button.click(store, fields, self.result, scroll_to_output=True, **_QUIETLY)
        self.result.click(undo, None, self.result, **_PATIENTLY)

    def filled(self, values: Mapping[str, str]) -> dict[Any, Any]:
        """An update of the whole form, which empties the fields without a value."""
        return {field: ({"op": "replace"} | dict(values)).get(name, "") for name, field in self.form.items()}


class _HistoryTab:
    def __init__(self, actions: Actions) -> None:
        with gr.Tab("History", id="history") as tab:
            _html(actions.view("storage"))
            with gr.Row(elem_classes="fields"):
                search = _field("Search by name, note or number")
            message, self.listed = _html(), _html(elem_id="history")

        def listed(text: str) -> tuple[str, str]:
            return "", actions.history(text)

        def undo(text: str, event: gr.EventData) -> tuple[str, str]:
            return actions.undo(int(event.sent)), actions.history(text)

        outputs = [message, self.listed]
        gr.on([tab.select, search.change], listed, search, outputs, trigger_mode="always_last", **_QUIETLY)
        if actions.session.can_edit:
            self.listed.click(undo, search, outputs, trigger_mode="multiple", **_QUIETLY)


def _html(value: str = "", elem_id: str | None = None) -> Any:
    return gr.HTML(value, elem_id=elem_id, js_on_load=_BUTTONS, apply_default_css=False)


def _field(label: str, completes: str | None = None, visible: bool = True) -> Any:
    """`page.js` completes names in those of the class `completes-entity` or `completes-relation`."""
    return gr.Textbox(
        "",
        label=label,
        placeholder="Type a name" if completes else None,
        max_lines=1,
        max_length=LONGEST_FIELD,
        visible=visible,
        scale=2,
        elem_classes=[f"completes-{completes}"] if completes else [],
        html_attributes=gr.InputHTMLAttributes(autocomplete="off", spellcheck=False),
    )


def _choice(label: str, choices: Mapping[str, str], min_width: int = 160) -> Any:
    options = list(choices.items())
    return gr.Radio(options, value=options[0][1], label=label, min_width=min_width, scale=1)
