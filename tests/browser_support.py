"""Real browsers that ask nothing of the network by themselves."""

import contextlib

import pytest

from tests import needs

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
# Firefox reaches loopback directly. All else goes to a proxy that is not there.
OFFLINE_PREFERENCES = {
    "network.proxy.type": 1,
    **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
    **{f"network.proxy.{scheme}_port": 9 for scheme in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
}
PHONE = {"width": 390, "height": 800}


@contextlib.contextmanager
def browsers(downloads=None):
    """Gives a function from "chromium" or "firefox" to that browser. Only one such block can be open at a time."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        launched = {}

        def launch(engine):
            if engine == "chromium":
                needs.require("browser")
                return driver.chromium.launch(
                    executable_path=needs.browser_path(), args=OFFLINE, downloads_path=downloads
                )
            needs.require("firefox")
            # This channel drives the system's own Firefox, through WebDriver BiDi.
            options = {"channel": "moz-firefox", "firefox_user_prefs": OFFLINE_PREFERENCES}
            return driver.firefox.launch(executable_path=needs.firefox_path(), downloads_path=downloads, **options)

        yield lambda engine: launched.get(engine) or launched.setdefault(engine, launch(engine))
        for browser in launched.values():
            browser.close()


@contextlib.contextmanager
def chromium():
    with browsers() as browser:
        yield browser("chromium")
