"""Listens on an address, and serves the page there."""

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path

lazy import uvicorn

from kgflat.errors import KGFlatError, require_range
from kgflat.extras import require_extra
lazy from kgeditor.demo.app import build_app
lazy from kgeditor.demo.guard import Guard
lazy from kgeditor.demo.session import Session

_SHORTEST_PASSWORD = 8


def serve(
    run: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    read_only: bool = False,
    password: str | None = None,
    device: str | None = None,
) -> None:
    """Print the page's address, and serve it until Ctrl-C. Any host but loopback needs a password."""
    require_range(0, 65535, port=port)
    if not is_loopback(host) and len(password or "") < _SHORTEST_PASSWORD:
        raise KGFlatError(
            f"others could reach the page on {host!r}, so set KGEDITOR_PASSWORD to a password of at least"
            f" {_SHORTEST_PASSWORD} characters"
        )
    require_extra("demo")
    with _listen(host, port) as listener:
        session = Session(Path(run).expanduser(), read_only, device)
        app = Guard(build_app(session), password or None, loopback=is_loopback(host))
        # An open connection must not hold up Ctrl-C.
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        address = f"[{host}]" if ":" in host else host
        print(f"Open http://{address}:{listener.getsockname()[1]}/ in a browser. Ctrl-C stops.", flush=True)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise KGFlatError(f"cannot listen on {host}, port {port}: {cause}; see --host and --port") from error
