"""`pard.build` with a user's own modules and optimisers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

from pclp_jax import pard
from tests.support import NAN, assert_trees_close


class Line(nn.Module):
    classes: int = 3

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.classes, name="line")(x)


def rows(count, rate=0.3):
    """A batch whose absent labels are candidates at this rate, and its true labels."""
    rng = np.random.default_rng(0)
    truth = np.float32(rng.random((count, 3)) < 0.3)
    x = np.float32(4 * truth - 2 + rng.standard_normal(truth.shape))
    return pard.PardBatch(x, np.maximum(truth, rng.random(truth.shape) < rate)), truth


def descent(**options):
    return pard.build(Line(), pard.Disambiguator(3, 4, noise_rate=0.3), optax.sgd(0.5), optax.sgd(0.01), **options)


def test_seeds_under_vmap_stay_apart_and_each_finds_the_true_labels():
    (batch, truth), algorithm = rows(512), descent(ema=0.9)

    def run(seed):
        key = jax.random.key(seed)
        state, infos = jax.lax.scan(
            lambda state, key: algorithm.step(state, batch, key), algorithm.init(key, batch), jax.random.split(key, 200)
        )
        return algorithm.posterior(state, batch), infos

    cleaned, infos = jax.jit(jax.vmap(run))(jnp.arange(2))
    assert infos.loss[0, 0] != infos.loss[1, 0]
    assert (batch.candidates == truth).mean() < 0.82
    assert (((cleaned > 0.5) == truth).mean(axis=(1, 2)) > 0.96).all()
    assert not np.asarray(cleaned)[:, batch.candidates == 0].any()
    np.testing.assert_allclose(infos.true_share[:, -1], truth.sum() / batch.candidates.sum(), atol=0.05)


def test_the_first_step_climbs_the_exact_likelihood():
    """q starts at the exact posterior, so the bound is tight and has the gradient of log p(s | x)."""
    batch, _ = rows(64)
    batch.candidates[::5, 1] = NAN
    kernel, bias = np.float32([[1, 0, 0.5], [0, -1, 0], [0.2, 0, 2]]), np.float32([0, -1, 0.5])
    algorithm = descent(temperature=0, samples=2000, penalty=lambda params: params["line"]["bias"].sum())
    pretrained = {"params": {"line": {"kernel": kernel, "bias": bias}}}
    state = jax.jit(algorithm.init)(jax.random.key(0), batch, pretrained=pretrained)
    state, info = jax.jit(algorithm.step)(state, batch, jax.random.key(1))

    p, s = expit(batch.x @ kernel + bias), batch.candidates
    chance = p + 0.3 * (1 - p)
    assert info.loss == pytest.approx(-np.nansum(s * np.log(chance) + (1 - s) * np.log(1 - chance)) / 64, rel=3e-3)
    assert info.noise_rate == pytest.approx(0.3)
    by_logit = np.nan_to_num(s * p / chance - p) / 64
    expected = {"kernel": kernel + 0.5 * batch.x.T @ by_logit, "bias": bias + 0.5 * (by_logit.sum(axis=0) - 1)}
    assert_trees_close(state.predictor.variables["params"]["line"], expected, atol=1e-5)


@pytest.mark.parametrize(("mapping", "parts"), [(jax.vmap, 4), (jax.pmap, 1)])
def test_a_batch_divided_along_any_axis_gives_the_same_update(mapping, parts):
    (batch, _), key = rows(16), jax.random.key(0)
    state = jax.jit(descent().init)(key, batch)
    whole = jax.jit(descent(samples=2).step)(state, batch, key)
    divided = jax.tree.map(lambda part: part.reshape(parts, -1, 3), batch)
    step = mapping(descent(samples=2, axis_name="mine").step, in_axes=(None, 0, None), axis_name="mine")
    mapped = (jax.jit(step) if mapping is jax.vmap else step)(state, divided, key)
    assert_trees_close(jax.tree.map(lambda leaf: np.asarray(leaf)[-1], mapped), whole, atol=1e-6)


def test_mistakes_are_named():
    (batch, _), key, sgd = rows(8), jax.random.key(0), optax.sgd(0.1)
    with pytest.raises(ValueError, match=r"logits have the shape \(8, 1\), and the candidates \(8, 3\)"):
        jax.eval_shape(pard.build(Line(1), pard.Disambiguator(3), sgd, sgd).init, key, batch)
    with pytest.raises(ValueError, match="has 1 classes, and the labels have 3"):
        jax.eval_shape(pard.build(Line(), pard.Disambiguator(1), sgd, sgd).init, key, batch)
    with pytest.raises(ValueError, match="noise_rate must lie between 0 and 1"):
        jax.eval_shape(pard.build(Line(), pard.Disambiguator(3, noise_rate=30), sgd, sgd).init, key, batch)
    with pytest.raises(ValueError, match="samples=0"):
        descent(samples=0)
