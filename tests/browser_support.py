"""A real Chromium for pages that need no server."""

import contextlib

import pytest

from tests import needs

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
PHONE = {"width": 390, "height": 800}


@contextlib.contextmanager
def chromium():
    """Gives a browser that asks nothing of the network by itself. Only one can be open at a time."""
    needs.require("browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=needs.browser_path(), args=OFFLINE)
