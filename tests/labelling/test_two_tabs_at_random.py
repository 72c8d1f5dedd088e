"""Two tabs act at random while replies are lost and the server is killed. The file holds what they showed as saved."""

import contextlib
import os
import random
import sqlite3

import numpy as np
import pytest

from pclp_jax.answers import reader
from tests import labelling_support as labelling
from tests.labelling.driving import at_rest, servers, shown, visit

STEPS, KILLS_EVERY = 60, 20
FAULTS = (None, None, None, "request lost", "reply lost")
VALUES = {"yes": 1, "no": 0, "open": 0, "unsure": None}


class Network:
    """Stands between the tabs and the server, and brings about one fault at the next change that is sent."""

    def __init__(self, context, start):
        self.context, self.start, self.fault = context, start, None
        self.server, self.address = start()
        for path in ("answers", "skip", "undo"):
            context.route(f"**/api/{path}?*", self._carry)

    def _carry(self, route):
        fault, self.fault = self.fault, None
        if fault is None:
            return route.continue_()
        if fault in ("reply lost", "killed after writing"):
            route.fetch()
        if fault.startswith("killed"):
            self.server.kill()
            self.server.wait()
        return route.abort()

    def restart(self):
        """Runs the command again, and opens the address that it prints in a new tab, as the command does."""
        self.server, self.address = self.start()
        with contextlib.closing(self.context.new_page()) as opened:
            opened.goto(self.address)
            at_rest(opened)


class Tab:
    """A person at one tab. `steps` and `kept` are the saves and skips that it showed as done, and not as undone."""

    def __init__(self, page, address):
        self.page, self.steps, self.kept, self.pending = page, [], [], None
        page.goto(address)

    def begin(self, rng, keys, number):
        """Presses Enter, S or Z, after some ticks."""
        page = self.page
        if not page.locator(".stage").count() or rng.random() < 0.6:
            visit(page, "tags")
            visit(page, f"label?picture={rng.choice(keys)}" if rng.random() < 0.7 else "label")
        if not page.locator(".stage").count():
            return
        name, key = shown(page), rng.choice(["Enter", "Enter", "Enter", "z", "s"])
        if (key == "z" and not self.steps) or (key == "s" and "?picture" in page.url):
            key = "Enter"
        for _ in range(rng.randrange(3)):
            page.keyboard.press(rng.choice("123ynu"))
        states = page.locator(".tag-list li").evaluate_all("rows => rows.map(row => row.dataset.state)")
        self.pending = key, number, name, [VALUES[state] for state in states]
        # The screen may have gone by the time that it is looked at, so what it says is noted as it says it.
        page.evaluate("""() => {
            window.said = null;
            const [saved, toast] = ['.saved', '#toast'].map(selector => document.querySelector(selector));
            const watcher = new MutationObserver(() => {
                const text = /Not (saved|undone)/.exec(toast.textContent)
                    ?? /Saved|Skipped|Undone/.exec(saved.textContent);
                if (text) window.said = text[0], watcher.disconnect();
            });
            saved.textContent = toast.textContent = '';
            for (const each of [saved, toast]) watcher.observe(each, { childList: true });
        }""")

    def press(self):
        if self.pending:
            self.page.keyboard.press("ArrowDown")  # An Enter soon after another would be half of a double one.
            self.page.keyboard.press(self.pending[0])

    def end(self):
        """Waits for the page's word, and returns it."""
        if not self.pending:
            return None
        (key, number, name, values), self.pending = self.pending, None
        labelling.until(lambda: self.page.evaluate("window.said"))
        said = self.page.evaluate("window.said")
        if said in ("Saved", "Skipped"):
            self.steps.append((number, name, values if key == "Enter" else None))
        elif said == "Undone":
            self.steps.pop()
        elif said == "Not undone":  # The step stands, and is no longer this tab's to undo.
            self.kept.append(self.steps.pop())
        self.page.wait_for_timeout(50)
        return said


@pytest.mark.parametrize("seed", range(int(os.environ.get("PCLP_KILLS", "1"))))
def test_the_file_holds_exactly_what_was_shown_as_saved(page, folder, seed):
    names, rng, words = list(labelling.write_pictures(folder, 6)), random.Random(seed), []
    changes = {**labelling.tiny(folder / "absent.safetensors"), "data.classes": "a, b, c"}
    with servers(folder, changes) as start:
        network = Network(page.context, start)
        tabs = [Tab(each, network.address) for each in (page, page.context.new_page())]
        visit(page, "browse")
        keys = page.locator(".tile img").evaluate_all("images => images.map(image => image.dataset.key)")[:2]
        for number in range(0, STEPS, 2):
            rng.shuffle(tabs)
            for turn, tab in enumerate(tabs):  # Both look before either saves, so one may rest on what is past.
                tab.begin(rng, keys, number + turn)
            is_killed = number % KILLS_EVERY == KILLS_EVERY // 2 and tabs[0].pending
            kill = ("killed after writing", "killed before writing")[number // KILLS_EVERY % 2]
            for turn, tab in enumerate(tabs):
                network.fault = kill if is_killed and not turn else rng.choice(FAULTS)
                tab.press()
                if is_killed and not turn:
                    labelling.until(lambda tab=tab: tab.page.evaluate("true") and network.server.poll() is not None)
                    assert tab.page.evaluate("window.said") is None
                    network.restart()
                words.append(tab.end())
        network.server.kill()

    standing, expected = sorted(step for tab in tabs for step in (*tab.steps, *tab.kept)), {}
    for _, name, values in standing:
        if values:
            expected[name] = values
    _, stored, labels, _ = reader.read_answers(folder.parent / "run" / "answers.sqlite", folder)
    got = {
        name: [None if np.isnan(value) else value for value in row]
        for name, row in zip(stored, labels.tolist(), strict=True)
    }
    assert got == {name: expected[name] for name in names if set(expected.get(name, ())) - {None}}
    with contextlib.closing(sqlite3.connect(folder.parent / "run" / "answers.sqlite")) as database:
        query = "SELECT count(*) FROM actions WHERE kind IN ('label', 'skip') AND NOT undone"
        assert database.execute(query).fetchone() == (len(standing),)
    assert {"Saved", "Undone", "Not saved"} <= set(words)
