"""Every file in `examples/` runs as a user would run it. Each asserts what it is meant to show."""

import pytest

from tests.support import ROOT, finish, spawn


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_it_runs(example):
    assert finish(spawn(example, PYTHONPATH=str(ROOT))).strip()
