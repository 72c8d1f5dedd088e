"""Every file in `examples/` runs as a user would run it. Each asserts what it is meant to show."""

import pytest

from tests.support import ROOT, finish, spawn

EXAMPLES = [
    pytest.param(path, id=path.name, marks=[pytest.mark.needs("ray")] if path.stem == "ray_data" else [])
    for path in sorted((ROOT / "examples").glob("*.py"))
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_it_runs(example):
    assert finish(spawn(example, PYTHONPATH=str(ROOT))).strip()
