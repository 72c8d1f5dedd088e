import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm
from scipy.special import expit

from pclp_jax import losses
from tests.support import NAN, finish, spawn

# Normal quantiles in place of draws, so that expectations are nearly exact.
NOISE = norm.ppf((jnp.arange(40_000) + 0.5) / 40_000)
REAL, FAKE = jnp.array([0.3, 0.8]), jnp.array([-0.1, 1.1])


def kl(p, q):
    return jnp.log(q[1] / p[1]) + (p[1] ** 2 + (p[0] - q[0]) ** 2) / (2 * q[1] ** 2) - 0.5


def log_ratio(x):
    return norm.logpdf(x, *REAL) - norm.logpdf(x, *FAKE)


def test_encoder_and_generator_gradients_are_the_kl_gradient():
    by_real, by_fake = jax.grad(kl, (0, 1))(REAL, FAKE)
    encoder = jax.grad(lambda p: losses.encoder_loss(log_ratio(p[0] + p[1] * NOISE)))(REAL)
    generator = jax.grad(lambda q: losses.generator_loss(log_ratio(q[0] + q[1] * NOISE), clip=None))(FAKE)
    np.testing.assert_allclose(encoder, by_real, atol=2e-3)
    np.testing.assert_allclose(generator, by_fake, atol=2e-3)


def test_generator_weights_are_clipped_before_the_exponential():
    gradient = jax.grad(losses.generator_loss)(jnp.array([-500.0, 0.0, 500.0]))
    np.testing.assert_allclose(3 * gradient, [-0.5, -1, -2], rtol=1e-6)


def test_a_trained_discriminator_recovers_the_log_ratio():
    net = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(1)])
    real, fake = ((p[0] + p[1] * NOISE[20::40])[:, None] for p in (REAL, FAKE))
    params, optimizer = net.init(jax.random.key(0), real), optax.adam(0.02)

    def step(carry, _):
        gradient = jax.grad(lambda p: losses.discriminator_loss(net.apply(p, real), net.apply(p, fake)))(carry[0])
        updates, opt_state = optimizer.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], updates), opt_state), None

    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=600)
    grid = jnp.linspace(-1, 1.5, 20)[:, None]
    np.testing.assert_allclose(net.apply(params, grid), log_ratio(grid), atol=0.05)


def test_asl_has_its_published_values():
    logits = jnp.array([-4.0, 0.0, 2.0])
    np.testing.assert_allclose(losses.asymmetric(logits, jnp.ones(3)), [4.018150, 0.693147, 0.126928], atol=2e-6)
    np.testing.assert_allclose(losses.asymmetric(logits, jnp.zeros(3)), [0, 0.024515, 0.846415], atol=2e-6)
    gradient = jax.grad(lambda z: losses.asymmetric(z, jnp.zeros(3)).sum())(logits)
    np.testing.assert_allclose(gradient, [0, 0.018639, 0.295621], atol=2e-6)
    assert losses.asymmetric(0.0, 0.5) == pytest.approx(0.358831, abs=1e-6)


def test_asl_without_focus_or_margin_is_bce():
    logits, targets = jnp.linspace(-60, 60, 9), jnp.linspace(1, 0, 9)
    expected = optax.sigmoid_binary_cross_entropy(logits, targets)
    np.testing.assert_allclose(losses.asymmetric(logits, targets, 0, 0, 0), expected, rtol=1e-6)
    np.testing.assert_allclose(losses.binary_cross_entropy(logits, targets), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("target", [0.0, 1.0])
def test_asl_is_finite_in_half_precision(dtype, target):
    logits = jnp.array([73.9, -10.8, 64.6, -20.7])
    both = jax.value_and_grad(lambda z: losses.asymmetric(z, jnp.full(4, target)).sum())
    for half, full in zip(both(logits.astype(dtype)), both(logits), strict=True):
        np.testing.assert_allclose(half.astype(jnp.float32), full, rtol=0.01, atol=1e-4)


def test_the_probability_of_an_asl_score_makes_its_gradient_vanish():
    logits = jnp.array([0.0, 1.0, 2.5])
    q = losses.asymmetric_probability(logits)
    assert q[0] == pytest.approx(0.036, abs=1e-3)
    np.testing.assert_allclose(jax.grad(lambda z: losses.asymmetric(z, q).sum())(logits), 0, atol=1e-6)


@pytest.mark.parametrize("loss", [losses.asymmetric, losses.binary_cross_entropy])
def test_unknown_entries_have_no_loss_and_shapes_must_match(loss):
    value, gradient = jax.value_and_grad(lambda z: loss(z, jnp.array([NAN, NAN])).sum())(jnp.array([1.0, -2.0]))
    assert value == 0
    assert (gradient == 0).all()
    with pytest.raises(ValueError, match="shape"):
        loss(jnp.zeros((3, 1)), jnp.zeros(3))


def test_bernoulli_kl():
    q, p = expit(1.0), expit(-0.5)
    expected = [q * np.log(q / p) + (1 - q) * np.log((1 - q) / (1 - p)), -np.log(1 - p), 0]
    np.testing.assert_allclose(losses.bernoulli_kl(jnp.array([1, -jnp.inf, -0.5]), -0.5), expected, atol=1e-6)


def test_concrete_samples_cross_a_half_with_the_right_probability():
    draws = losses.binary_concrete(jax.random.key(0), jnp.array([-1.0, 2.0]), samples=20_000)
    np.testing.assert_allclose((draws > 0.5).mean(axis=0), expit([-1, 2]), atol=0.01)


def test_pards_bound_is_below_the_likelihood_and_meets_it_at_the_posterior():
    s, p_logits, noise = np.array([1.0, 0, 1]), np.array([0.4, -1, -2]), np.array([-1.0, -0.3, 0.5])
    every = np.array(list(itertools.product([0.0, 1.0], repeat=3)))

    def chance(values, probabilities):
        return np.where(values == 1, probabilities, 1 - probabilities).prod(axis=-1)

    exact = np.log((chance(every, expit(p_logits)) * chance(s, every + (1 - every) * expit(noise))).sum())

    def bound(q_logits):
        each = [losses.pard_bound(s[None], y[None, None], q_logits[None], p_logits[None], noise)[0] for y in every]
        return chance(every, s * expit(q_logits)) @ np.array(each)

    posterior = p_logits - np.log(expit(noise))
    assert bound(posterior) == pytest.approx(exact, abs=1e-5)
    for other in posterior + np.random.default_rng(0).normal(size=(4, 3)):
        assert bound(other) < exact - 1e-4


def test_the_mathematics_imports_nothing_heavy_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import pclp_jax.losses, pclp_jax.scm, pclp_jax.metrics
assert not {"flax", "optax", "sklearn", "orbax", "grain", "PIL"} & set(sys.modules)
print(dict(jax.config.values) == before)"""
    assert finish(spawn("-c", program)).strip() == "True"
