import contextlib
import re

import pytest

from tests import browser_support
from tests import labelling_support as labelling


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def truth(folder):
    return labelling.write_pictures(folder)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browsers(downloads):
    with browser_support.browsers(downloads) as browser:
        yield browser


@pytest.fixture
def engine():
    """A test that is marked `in_both_browsers` runs in Firefox too."""
    return "chromium"


@pytest.fixture
def page(browsers, engine):
    """A test fails if its page throws, shows an alert, or asks for anything beyond loopback."""
    context, faults = browsers(engine).new_context(viewport={"width": 1300, "height": 1100}), []
    context.set_default_timeout(labelling.PATIENCE)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", lambda dialog: faults.append(dialog))
    context.on(
        "request", lambda request: re.match(r"(blob:)?http://127\.0\.0\.1:", request.url) or faults.append(request)
    )
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture
def serve(page, folder, truth, tiny_weights):
    """Serves the folder, teaches the model its first `taught` pictures, and opens a screen. Gives the API's client."""
    with contextlib.ExitStack() as stack:

        def start(screen="", taught=0, name="fast", **changes):
            changes = {**labelling.tiny(tiny_weights), "data.classes": ", ".join(labelling.TAGS), **changes}
            client = stack.enter_context(labelling.client(folder, changes, name))
            if taught:
                client.teach(truth, list(truth)[:taught])
            page.goto(f"{stack.enter_context(labelling.listening(client.project))}#{screen}")
            return client

        yield start
