"""When start.py installs, what it pins, and what the tests say of their skips. Nothing is installed here."""

import re
import shutil
import tomllib
import types

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import start
from tests import needs


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """A stand-in that notes what it is asked to install, in a copy of the files that start.py reads."""
    (tmp_path / "pclp_jax").mkdir()
    for name in ("constraints.txt", "pyproject.toml", "pclp_jax/__init__.py"):
        shutil.copy(start.ROOT / name, tmp_path / name)
    stand_in = types.SimpleNamespace(targets=[], status=0)

    def call(command):
        stand_in.targets.append(command[-1])
        return stand_in.status

    monkeypatch.setattr(start, "ROOT", tmp_path)
    monkeypatch.setattr(start, "RECEIPT", tmp_path / "receipt.txt")
    monkeypatch.setattr(start, "make_environment", lambda: None)
    monkeypatch.setattr(start, "call_patiently", call)
    return stand_in


@pytest.mark.parametrize("changed", ["constraints.txt", "pyproject.toml"])
def test_it_installs_again_only_for_a_new_extra_or_a_change(pip, changed):
    for extras in (set(), set(), {"test"}, set(), {"test"}):
        start.set_up(extras)
    assert pip.targets == [".", ".[test]"]
    (start.ROOT / changed).write_text("# Changed")
    start.set_up(set())
    assert pip.targets == [".", ".[test]", ".[test]"]


def test_an_install_that_broke_off_is_made_again(pip):
    start.set_up(set())
    pip.status = 3
    with pytest.raises(SystemExit, match="3"):
        start.set_up({"test"})
    pip.status = 0
    start.set_up(set())
    assert pip.targets == [".", ".[test]", "."]


def test_a_misspelt_extra_is_refused(pip):
    with pytest.raises(SystemExit, match=r"no extra cuda\. .*cuda12"):
        start.main(["setup", "cuda"])


def test_the_constraints_are_plain_pins_within_the_ranges_of_the_package():
    lines = (start.ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/:@]+)?", line)] == []
    project = tomllib.loads((start.ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    named = [*project["dependencies"], *extras["test"], *extras["onnx"], *extras["ray"]]
    for wanted in (each for each in map(Requirement, named) if each.name != project["name"]):
        prefix = f"{canonicalize_name(wanted.name)}=="
        versions = [line.split()[0].removeprefix(prefix) for line in lines if line.startswith(prefix)]
        assert versions and all(version in wanted.specifier for version in versions), wanted


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_what_is_missing_is_a_skip_and_in_ci_a_failure(ci, outcome, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PCLP_DATA", str(tmp_path / "absent"))
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="for want of real data") as raised:
        needs.require("data")
    assert raised.type is outcome


def test_skips_are_counted_by_cause():
    data = needs.NEEDS["data"]
    reasons = ["Windows has no SIGTERM", data.reason, data.reason]
    reports = [types.SimpleNamespace(longrepr=("test_a.py", 1, f"Skipped: {reason}")) for reason in reasons]
    assert needs.summary(reports) == [
        f"2 skipped for want of real data. {data.remedy}",
        "1 skipped: Windows has no SIGTERM",
    ]
