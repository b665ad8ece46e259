"""Decides which requests reach the page, and keeps the browser from loading anything elsewhere."""

import base64
import re
import secrets
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgeditor.demo.server import is_loopback

# Gradio has many more routes, which serve files, take uploads and fetch URLs.
_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|complete|why|edits\.jsonl"
    r"|(assets|static)(/[\w@-][\w.@-]*)+|gradio_api/(run/predict|app_id))"
)
_LONGEST_BODY = 2**20
_HEADERS = {
    # Gradio starts from inline scripts, and compiles its templates in the browser.
    "Content-Security-Policy": "default-src 'self' data:; script-src 'self' 'unsafe-inline' 'unsafe-eval';"
    " style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    """Wraps the whole application, so that no route can be left out."""

    def __init__(self, app: ASGIApp, password: str | None, loopback: bool) -> None:
        self._app, self._password, self._loopback = app, password, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Another site can make its own name resolve to this machine, and is then its own origin.
        if self._loopback and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return PlainTextResponse("Open this page as localhost or 127.0.0.1.", 403)
        is_own = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        is_own &= headers.get("sec-fetch-site") in (None, "none", "same-origin")
        if not is_own and (scope.get("method"), scope["path"], headers.get("origin")) != ("GET", "/", None):
            return PlainTextResponse("A page from another origin may only link to this one.", 403)
        if self._password and not secrets.compare_digest(_password_in(headers), self._password.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="kgeditor", charset="UTF-8"'}
            return PlainTextResponse("Give the password, with any user name.", 401, challenge)
        if not _ROUTES.fullmatch(scope["path"]):
            return PlainTextResponse("There is no such page.", 404)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _LONGEST_BODY:
            return PlainTextResponse(
                f"A request must state its length, of at most {_LONGEST_BODY:,} bytes.", 413
            )
        return None


def _password_in(headers: Headers) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(headers.get("authorization", "").removeprefix("Basic ")).partition(b":")[2]
    return b""
