"""`pclp doctor`, whole, and that its checks can fail."""

import numpy as np

from pclp_jax.diagnostics import doctor
from tests.support import pclp


def test_this_machine_passes(capsys):
    report = pclp(capsys, "doctor")
    assert report["ok"] and report["input"]["pictures_per_second"] > 0
    networks = {"adversarial": {"encoder", "generator", "critic"}, "predictor": {"encoder"}}
    for name, step in report["steps"].items():
        found = step["checks"]["small_against_float32"]
        assert found["loss_error"] < 0.02
        assert found["gradient_cosines"].keys() == networks.pop(name)
        assert min(found["gradient_cosines"].values()) > 0.95
        assert step["checks"]["resumes"]["same_bits"]
    assert not networks
    assert report["steps"]["adversarial"]["checks"]["small_against_float32"]["loss_error"] > 0  # It is bfloat16.


def test_a_wrong_loss_or_gradient_is_beyond_its_tolerance():
    assert all(doctor._loss_error({"loss": found}, {"loss": 1}) > doctor.LOSS_TOLERANCE for found in (1.1, np.nan))
    wrong = ([1.0, -1.0], [np.nan, 1.0])
    assert all(doctor._cosine(np.array(found), np.ones(2)) < doctor.MIN_COSINE for found in wrong)
