import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    assert executable, "install Chromium, as .ci/run does"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET_BROWSER)
