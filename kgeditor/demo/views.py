"""Results as HTML. All of it passes through one template, which escapes users' text."""

import base64
import io
import math
import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import jinja2
import matplotlib

from kgeditor.comparison import Comparison
from kgeditor.demo.session import Session
from kgeditor.picture import draw

# Gradio reads a value as a template once more, in which these characters would act.
_INERT = {ord(character): f"&#{ord(character)};" for character in "{}$`@\\"}


class Views:
    def __init__(self, session: Session) -> None:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            "entity": lambda id_: session.names["entity"][id_],
            "relation": lambda id_: session.names["relation"][id_],
            "exp": math.exp,
            "percent": percent,
            "svg": _svg,
        }
        environment.globals |= {"session": session, "completed": completed, "urlencode": urlencode}
        self._macros = environment.get_template("views.html").module

    def __call__(self, view: str, *arguments: Any) -> str:
        """Render one macro of `views.html`."""
        return str(getattr(self._macros, view)(*arguments)).translate(_INERT)


def completed(query: Mapping[str, str], answer: str) -> dict[str, str]:
    """The fact that an answer makes of a query, with the end that was asked for."""
    direction = "tail" if "head" in query else "head"
    return {**query, direction: answer, "direction": direction}


def percent(log_probability: float) -> str:
    share = 100 * math.exp(log_probability)
    return f"{share:.1f}%" if share >= 0.995 else f"{share:.2f}%" if share >= 0.01 else "<0.01%"


def _svg(comparison: Comparison, side: str) -> str:
    """As a data URL. The browser sets the text, since it has fonts for more scripts than matplotlib."""
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(), io.BytesIO() as file:
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(comparison, [side]).savefig(file, format="svg")
        return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
