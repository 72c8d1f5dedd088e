"""The prior F that a run leaves."""

import numpy as np
import pytest
from PIL import Image

import pclp_jax
from pclp_jax.errors import UserError
from tests.support import QUICK, flags, pclp, write_table


def test_a_stored_prior_is_loaded_sampled_and_plotted(tmp_path, capsys):
    arguments = ["--config=fast", *flags({**QUICK, "method": "pclp", "data.labeled_fraction": 0.3})]
    pclp(capsys, *arguments, f"--config.data.path={write_table(tmp_path / 't.npz')}", f"--workdir={tmp_path}/run")
    prior = pclp_jax.load_prior(tmp_path / "run")
    assert prior.classes == tuple("abcd")
    assert np.count_nonzero(prior.adjacency) == np.count_nonzero(np.triu(prior.adjacency, 1)) == 6
    assert (prior.sample(2000) > 0).mean() == pytest.approx(0.3, abs=0.1)
    prior.plot(tmp_path / "graph.png")
    assert Image.open(tmp_path / "graph.png").size == (600, 600)

    (tmp_path / "run/prior.safetensors").write_bytes(b"cut short")
    for path, message in ((tmp_path / "run", "damaged"), (tmp_path, "unless prior=none")):
        with pytest.raises(UserError, match=message):
            pclp_jax.load_prior(path)
