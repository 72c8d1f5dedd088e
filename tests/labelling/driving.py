"""Working the labelling page in a browser as a person does."""

import contextlib
import weakref

import pytest

from tests import labelling_support as labelling
from tests import support

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=labelling.PATIENCE)

in_both_browsers = pytest.mark.parametrize("engine", ["chromium", "firefox"])
_last_key = weakref.WeakKeyDictionary()


def at_rest(page):
    expect(page.locator("section")).to_have_attribute("aria-busy", "false")


def shown(page):
    """The name of the large picture, once the screen is at rest."""
    expect(page.locator("section.label")).to_have_attribute("aria-busy", "false")
    return page.locator(".stage img").get_attribute("alt")


def press(page, *keys):
    for key in keys:
        at_rest(page)
        if key == "Enter" == _last_key.get(page):
            page.wait_for_timeout(300)  # Any sooner, it would be half of a double one.
        page.keyboard.press(key)
        _last_key[page] = key


def visit(page, place):
    """Goes to a place such as `review?tag=2`, as a link would."""
    page.evaluate("place => { location.hash = place }", place)
    expect(page.locator(f"section.{place.partition('?')[0]}:not([aria-busy=true])")).not_to_be_empty()


def second_tab(page):
    other = page.context.new_page()
    other.goto(page.url)
    return other


def tag_row(page, name):
    return page.locator("li").filter(has=page.get_by_text(name, exact=True))


def tile(page, name):
    return page.locator(".tile", has=page.get_by_alt_text(name, exact=True))


def tiles(page):
    return page.locator(".tile img").evaluate_all("images => images.map(image => image.alt)")


def click(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def download_table(page, downloads):
    """The rows of the CSV file. Firefox tells Playwright of no such download, so its folder is watched."""

    def arrived():
        return [
            path for path in set(downloads.iterdir()) - before if path.suffix in ("", ".csv") and path.stat().st_size
        ]

    before = set(downloads.iterdir())
    click(page, "Download CSV")
    labelling.until(arrived)
    return support.read_csv(arrived()[0])


@contextlib.contextmanager
def servers(folder, changes):
    """Gives a function that runs `pclp label` on the folder, and returns the process and the page's address."""
    flags = [f"--workdir={folder.parent}/run", *support.flags({**changes, "data.path": folder})]
    with contextlib.ExitStack() as stack:

        def start():
            command = "-m", "pclp_jax.main", "label", "--config=fast", "--no-browser", *flags
            server = stack.enter_context(support.spawn(*command))
            stack.callback(server.kill)
            return server, server.stdout.readline().strip()

        yield start
