"""Checks of any page in a real browser. Each takes a Playwright page, and lists the faults of what it shows now.

They look at HTML and SVG texts, and at the values and placeholders of fields. While a modal dialog is open, only that
is looked at. They use nothing that only one browser has.
"""

from pathlib import Path

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_SPARE_PRESSES = 20  # Tab also stops on boxes that scroll, on the parts of some fields, and in the browser itself.


def _load(page):
    return page.evaluate_handle(f"() => {{ {_SCRIPT} }}")


def cut_texts(page):
    """Lists the visible texts that are clipped or ellipsised, or that widen the page beyond its window.

    Text that can be scrolled to inside a box of its own is not cut. A text that ends in a written "…" is, if it is the
    beginning of a `title` or an `aria-label` around it.
    """
    return _load(page).evaluate("checks => checks.cutTexts()")


def low_contrast(page):
    """Lists the visible texts under WCAG's AA contrast: 4.5, or 3 for large text. Disabled controls are exempt.

    The background is that of the boxes around the text, with their opacities. Where a picture shows through it, the
    text must stand out from both black and white there.
    """
    return _load(page).evaluate("checks => checks.lowContrast()")


def unreachable_or_unmarked(page):
    """Lists the controls that Tab does not reach, or that look the same with the focus as without. It presses Tab.

    Controls are links, buttons, fields, whatever has such a role, and whatever shows a pointing hand. Of radio buttons,
    tabs, options and the like, among which arrow keys move, Tab need only reach one of each group.
    """
    checks = _load(page)
    for _ in range(checks.evaluate("checks => checks.beginTabbing()") + _SPARE_PRESSES):
        page.keyboard.press("Tab")
        if checks.evaluate("checks => checks.noteFocus()"):
            break
    return checks.evaluate("checks => checks.tabbingFaults()")
