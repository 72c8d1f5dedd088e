import pytest

from tests.labelling_support import write_pictures


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def truth(folder):
    return write_pictures(folder)
