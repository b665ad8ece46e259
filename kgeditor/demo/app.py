"""The web application: Gradio's page, and the three routes that the page's own script and link use."""

from importlib.resources import files

import gradio as gr
from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from kgeditor.demo.actions import Actions
from kgeditor.demo.names import Kind
from kgeditor.demo.page import build_page
from kgeditor.demo.session import Session
from kgflat.edit_log import log_lines
from kgflat.errors import KGFlatError

_SUGGESTIONS = 30
_DESCRIPTION_LENGTH = 120


def build_app(session: Session) -> FastAPI:
    """It checks no request, so serve it behind a `Guard`."""
    app, actions = FastAPI(openapi_url=None), Actions(session)
    app.add_exception_handler(KGFlatError, lambda _, error: PlainTextResponse(str(error), 409))
    app.get("/why", response_class=HTMLResponse)(actions.why)

    @app.get("/complete")
    def complete(kind: Kind, typed: str) -> list[tuple[str, str]]:
        found = session.names[kind].complete(typed, _SUGGESTIONS)
        return [(each.label, each.description[:_DESCRIPTION_LENGTH]) for each in found]

    @app.get("/edits.jsonl")
    def download() -> Response:
        headers = {"Content-Disposition": "attachment", "Cache-Control": "no-store"}
        return Response(log_lines(session.log()), media_type="application/jsonl", headers=headers)

    css, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    # Gradio's own themes name fonts on other hosts, and its environment variables can switch features on.
    theme = gr.themes.Default(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    )
    return gr.mount_gradio_app(
        app,
        build_page(actions),
        "",
        theme=theme,
        css=css,
        head=f"<script>{script}</script>",
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        show_error=False,
    )
