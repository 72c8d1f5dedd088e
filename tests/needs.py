"""What some tests need and a clone lacks. Without it they are skipped, or fail in CI, and the last lines say so."""

import collections
import dataclasses
import importlib.util
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import pytest


def data_folder() -> Path:
    """Where the real data sets would be."""
    return Path(os.environ.get("PCLP_DATA") or Path(__file__).parents[2] / "shared" / "data")


def browser_path() -> str | None:
    """The first Chromium or Chrome on the path."""
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def firefox_path() -> str | None:
    """The first Firefox on the path."""
    return shutil.which("firefox-esr") or shutil.which("firefox")


@dataclasses.dataclass(frozen=True)
class Need:
    name: str
    is_met: Callable[[], object]
    remedy: str

    @property
    def reason(self) -> str:
        return f"for want of {self.name}"


NEEDS = {
    "data": Need(
        "real data",
        lambda: data_folder().is_dir(),
        "Set PCLP_DATA to a folder with the data sets that CONTRIBUTING.md lists.",
    ),
    "browser": Need(
        "a browser",
        browser_path,
        "Put chromium or google-chrome on the path (Debian: apt install chromium).",
    ),
    "firefox": Need("Firefox", firefox_path, "Put it on the path (Debian: apt install firefox-esr)."),
    "torch": Need(
        "PyTorch",
        lambda: all(importlib.util.find_spec(module) for module in ("torch", "timm", "transformers")),
        "With .venv activated: pip install -c constraints.txt torch transformers; "
        "pip install -c constraints.txt --no-deps timm",
    ),
    "sentence_transformers": Need(
        "sentence-transformers",
        lambda: importlib.util.find_spec("sentence_transformers"),
        "With .venv activated: pip install -c constraints.txt torch sentence-transformers",
    ),
    "ray": Need(
        "Ray",
        lambda: importlib.util.find_spec("ray"),
        "With .venv activated: pip install -c constraints.txt 'ray[data]'",
    ),
    "curl": Need("curl", lambda: shutil.which("curl"), "Put it on the path (Debian: apt install curl)."),
    "exiftool": Need(
        "exiftool",
        lambda: shutil.which("exiftool"),
        "Put it on the path (Debian: apt install libimage-exiftool-perl; macOS: brew install exiftool).",
    ),
    "exiv2": Need(
        "exiv2",
        lambda: shutil.which("exiv2"),
        "Put it on the path (Debian: apt install exiv2; macOS: brew install exiv2).",
    ),
}


def require(key: str) -> None:
    """Ends the current test or fixture unless `NEEDS[key]` is met."""
    need = NEEDS[key]
    if need.is_met():
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip a test {need.reason}. {need.remedy}", pytrace=False)
    pytest.skip(need.reason)


def summary(skipped: Iterable[pytest.TestReport]) -> list[str]:
    """A line for each cause of skipping, with its remedy if it has one."""
    counts = collections.Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    lines = [
        f"{count} skipped {need.reason}. {need.remedy}"
        for need in NEEDS.values()
        if (count := counts.pop(need.reason, 0))
    ]
    return lines + [f"{count} skipped: {reason}" for reason, count in counts.items()]
