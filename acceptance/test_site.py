"""Builds the manual's site, and opens every page in headless Chromium."""

import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect

ROOT = Path(__file__).parents[1]
PAGES = sorted(path.relative_to(ROOT / "docs").with_suffix(".html") for path in ROOT.glob("docs/**/*.md"))
PHONE = {"width": 390, "height": 800}
BUILDING = """
import sys
from zensical.main import cli
cli(["build", "--clean", "--strict"], standalone_mode=False)
assert "griffe" in sys.modules and not {"torch", "kgflat", "kgeditor"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def address():
    subprocess.run([sys.executable, "-c", BUILDING], cwd=ROOT, check=True)
    files = partial(SimpleHTTPRequestHandler, directory=ROOT / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(browser, address):
    """A tab that may ask no other host."""
    context, refused = browser.new_context(), []
    context.route(
        lambda url: not url.startswith(address),
        lambda route: (refused.append(route.request.url), route.abort()),
    )
    yield context.new_page()
    context.close()
    assert refused == []


def test_every_page_is_in_the_menu_and_fits_a_phone(page, address):
    page.set_viewport_size(PHONE)
    assert PAGES
    for path in PAGES:
        page.goto(address + path.as_posix())
        assert page.locator(".md-nav--primary .md-nav__link--active").count(), path
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path


def test_the_reference_shows_docstrings_and_nothing_private_or_inherited(page, address):
    page.goto(address + "api/kgflat.html")
    expect(page.locator("article")).to_contain_text("completes a training fact or an added one")  # a comment
    expect(page.locator("pre", has_text=">>> load_graph")).to_have_count(1)
    for path in (path for path in PAGES if path.parent.name == "api"):
        page.goto(address + path.as_posix())
        names = [name.split(".")[-1] for name in page.locator(".doc-object-name").all_inner_texts()]
        assert names
        assert [name for name in names if name.startswith("_") or name in ("state_dict", "eval")] == []
        assert "Args:" not in page.inner_text("article")
