"""The checks that the page and the report must pass: each finds the faults that it is for, and nothing else."""

import re

import pytest

from tests import browser_support
from tests.browser_checks import cut_texts, low_contrast, unreachable_or_unmarked

LONG = "is a text that needs more than one short line"
PICTURE = "<img width=200 height=40 src='data:image/svg+xml,<svg xmlns=\"http://www.w3.org/2000/svg\"/>'>"


@pytest.fixture(scope="module")
def page():
    with browser_support.chromium() as browser:
        yield browser.new_page(viewport=browser_support.PHONE)


def found(check, page, html):
    """The first word of each text that the check lists."""
    page.set_content(f"<!doctype html>{html}")
    return [re.search(r'"(\w+)', fault)[1] for fault in check(page)]


def test_cut_texts_are_found_and_those_that_wrap_or_scroll_are_not(page):
    html = f"""<style>div, input, select {{ width: 90px }} .one {{ white-space: nowrap }}</style>
        <div class=one style="overflow: hidden; text-overflow: ellipsis">ellipsis {LONG}</div>
        <div style="overflow: hidden"><p class=one><b>nested {LONG}</b></p></div>
        <div style="overflow: hidden; height: 20px">low {LONG}</div>
        <div class=one>wide {LONG} {LONG}</div>
        <div title="written out">writ…</div>
        <svg width=50 height=20><text y=15>drawn {LONG}</text></svg>
        <input placeholder="hint {LONG}"><select><option>option {LONG}</select>
        <div>wraps {LONG}</div><div class=one style="overflow: auto">scrolls {LONG} {LONG}</div>
        <div hidden class=one>hidden {LONG} {LONG}</div><div>Saving…</div><input value="typed {LONG}">
        <div style="width: 1px; height: 1px; overflow: hidden">spoken</div>"""
    assert found(cut_texts, page, html) == ["ellipsis", "nested", "low", "wide", "writ", "drawn", "hint", "option"]


def test_contrast_is_measured_against_what_lies_beneath(page):
    # On white, #767676 has 4.54 and #777 has 4.48.
    html = f"""<p style="color: #767676">enough<p style="color: #777">short<h1 style="color: #777">large</h1>
        <div style="background: #222"><p>nested<p style="color: #fff">light</div>
        <div style="opacity: 0.4"><p>faded</div>
        <p style="color: color-mix(in oklab, black 30%, white)">mixed
        <p style="color: #fff; background: rgb(0 0 0 / 30%)">veiled</p>
        <div style="position: relative">{PICTURE}<b style="position: absolute; left: 0">pictured</b>
        <b style="position: absolute; left: 99px; background: #fff">backed</b></div>
        <svg height=20><text y=15 fill="#bbb">drawn</text></svg><button disabled style="color: #ccc">off</button>
        <style>::placeholder {{ color: #bbb }}</style><input placeholder=hint>"""
    expected = ["short", "nested", "faded", "mixed", "veiled", "pictured", "drawn", "hint"]
    assert found(low_contrast, page, html) == expected


@pytest.mark.parametrize(("scheme", "expected"), [("light", ["day"]), ("dark", ["night"])])
def test_contrast_follows_the_colour_scheme(page, scheme, expected):
    page.emulate_media(color_scheme=scheme)
    html = """<style>:root { color-scheme: light dark }</style><p>plain
        <p style="color: light-dark(#ccc, #ccc)">day<p style="color: light-dark(#333, #333)">night"""
    assert found(low_contrast, page, html) == expected


def test_controls_that_the_keyboard_cannot_use_are_found(page):
    html = """<style>.own { outline: none; transition: box-shadow 9s } .own:focus { box-shadow: 0 0 0 2px blue }</style>
        <button>plain</button><a href=#>link</a><button class=own>own</button><button disabled>off</button>
        <label><input type=radio name=r checked>one</label><label><input type=radio name=r>two</label>
        <button style="outline: none">bare</button><button style="outline-color: transparent; outline-style: solid">
        clear</button><button tabindex=-1>skipped</button><div role=button>role</div>
        <div style="cursor: pointer"><b>hand</b></div>"""
    assert found(unreachable_or_unmarked, page, html) == ["bare", "clear", "skipped", "role", "hand"]


def test_a_trap_for_the_focus_is_found_and_a_modal_dialog_is_none(page):
    html = '<button onkeydown="event.preventDefault()">trap</button><button>beyond</button>'
    assert found(unreachable_or_unmarked, page, html) == ["beyond"]
    html = """<button>behind</button><dialog><button>first</button><button tabindex=-1>second</button></dialog>
        <script>document.querySelector("dialog").showModal()</script>"""
    assert found(unreachable_or_unmarked, page, html) == ["second"]
