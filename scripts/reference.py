"""Lets the API reference show two habits of our source: comments on fields, and bare doctests."""

import re
from typing import Any

import griffe

_DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class SourceHabits(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **kwargs: Any) -> None:
        """The comment at the end of a field's line is its description."""
        _, _, comment = "\n".join(attr.lines).partition("  # ")
        if comment and attr.docstring is None:
            attr.docstring = griffe.Docstring(comment.splitlines()[0], parent=attr)

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        """Markdown would take a doctest's prompts for quotations."""
        if obj.docstring is not None:
            obj.docstring.value = _DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
