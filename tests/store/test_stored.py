"""Models and half-finished runs as each release wrote them. `released/make.py` says what the archives hold."""

import contextlib
import logging
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pclp_jax
from tests.released.make import CASES, write_data
from tests.support import pclp

RELEASED = Path(__file__).parents[1] / "released"
ARCHIVES = [path for path in sorted(RELEASED.glob("format*/*.zip")) if path.stem in CASES]
RUNS = [path for path in ARCHIVES if "run/config.json" in zipfile.ZipFile(path).namelist()]


def label(archive):
    return f"{archive.parent.name}-{archive.stem}"


@pytest.fixture
def inputs(archive, tmp_path, monkeypatch):
    """Unpacks the archive beside its data in the working directory, and gives the rows to predict."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(archive)
    return write_data(archive.stem)


@pytest.mark.parametrize("archive", ARCHIVES, ids=label)
def test_a_model_predicts_what_it_did_and_still_does_when_saved_again(inputs):
    model = pclp_jax.load("model")
    probabilities = model.predict_proba(*inputs)
    # The cache keeps patches as float16, where the last bit of a convolution can change the rounding.
    np.testing.assert_allclose(probabilities, np.load("expected.npy"), atol=5e-3 if model.inputs.backbone else 1e-4)
    model.save("model")
    np.testing.assert_array_equal(pclp_jax.load("model").predict_proba(*inputs), probabilities)


@pytest.mark.parametrize("archive", [path for path in RUNS if path.stem != "pclp_pixels"], ids=label)
def test_a_run_resumes_and_ends_where_it_would_have(archive, inputs, capsys, caplog):
    caplog.set_level("INFO", "pclp_jax")
    pclp(capsys, "--config=run/config.json", "--workdir=run")
    assert "Resuming" in caplog.text
    assert "damaged" not in caplog.text
    expected = pclp_jax.load("model")
    np.testing.assert_allclose(pclp_jax.load("run").scores(inputs[0]), expected.scores(inputs[0]), atol=2e-3)


@pytest.mark.parametrize("archive", [RELEASED / "format1/pclp_pixels.zip"], ids=label)
def test_a_run_on_pixels_is_restored_by_the_command_line(inputs, capsys, caplog):
    """Compiling its step would take a minute, so it is stopped again once every array is read."""

    def stop_on_resuming(record):
        if record.getMessage().startswith("Resuming adversarial at step 2"):
            raise KeyboardInterrupt
        return True

    caplog.set_level("INFO", "pclp_jax")
    with contextlib.ExitStack() as stack:
        logging.getLogger("pclp_jax").addFilter(stop_on_resuming)
        stack.callback(logging.getLogger("pclp_jax").removeFilter, stop_on_resuming)
        pclp(capsys, "--config=run/config.json", "--workdir=run", status=130)
