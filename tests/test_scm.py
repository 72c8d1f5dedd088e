import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.stats import norm

from pclp_jax import scm

KEY = jax.random.key(0)
PLANTED = np.array([[1, 0.7, -0.5], [0.7, 1, -0.2], [-0.5, -0.2, 1]])


def disturbed(pieces, labels=4):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: x + rng.normal(0, 0.4, x.shape), scm.init(KEY, labels, pieces))


def ascend(data, pieces):
    params, optimizer = (scm.init(KEY, data.shape[1], pieces), optax.adam(optax.cosine_decay_schedule(0.05, 400)))

    def step(carry, _):
        updates, opt_state = optimizer.update(jax.grad(lambda p: -scm.log_prob(p, data).mean())(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], updates), opt_state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), length=400)[0][0]


def test_the_solve_equals_the_dense_inverse_and_ignores_the_lower_triangle():
    full, noise = np.random.default_rng(0).normal(size=(2, 5, 5))
    expected = noise @ np.linalg.inv(np.eye(5) - np.triu(full, 1).T).T
    np.testing.assert_allclose(scm.propagate(full, noise), expected, atol=1e-5)
    np.testing.assert_allclose(scm.propagate(full, noise[0]), expected[0], atol=1e-5)


@pytest.mark.parametrize("pieces", [1, 8])
def test_log_prob_equals_change_of_variables(pieces):
    params, eps = disturbed(pieces), 2 * jax.random.normal(KEY, (30, 4))
    jacobians = jax.jit(jax.vmap(jax.jacobian(lambda row: scm.transform(params, row))))(eps)
    expected = norm.logpdf(eps).sum(axis=1) - np.linalg.slogdet(jacobians)[1]
    np.testing.assert_allclose(jax.jit(scm.log_prob)(params, scm.transform(params, eps)), expected, atol=2e-4)


def test_precision_is_the_curvature_of_log_prob():
    params = disturbed(1)
    curvature = jax.jit(jax.hessian(lambda d: scm.log_prob(params, d)))(jnp.ones(4))
    np.testing.assert_allclose(scm.precision(params), -curvature, atol=1e-4)


@pytest.mark.parametrize("way", [lambda data: ascend(data, 8), lambda data: scm.fit(data, shrinkage=0)])
def test_the_prior_recovers_planted_correlations(way):
    data = np.random.default_rng(0).multivariate_normal([-2, 0, 1], PLANTED, 1500)
    samples = scm.sample(way(data), KEY, 20_000)
    np.testing.assert_allclose(np.cov(samples.T), np.cov(data.T), atol=0.1)
    np.testing.assert_allclose(np.corrcoef(samples.T), PLANTED, atol=0.06)


def test_pieces_fit_two_humps_better_than_an_affine_map():
    rng = np.random.default_rng(0)
    data = np.where(rng.random((3000, 1)) < 0.2, 2.0, -3.0) + rng.normal(0, 0.6, (3000, 1))
    affine, bent = (scm.log_prob(ascend(data[:1500], pieces), data[1500:]).mean() for pieces in (1, 8))
    assert bent > affine + 0.4


def test_a_factorized_prior_has_no_edge_to_learn():
    params = scm.fit(np.random.default_rng(0).multivariate_normal(np.zeros(3), PLANTED, 500), factorized=True)
    assert "adjacency" not in params
    np.testing.assert_allclose(np.corrcoef(scm.sample(params, KEY, 20_000).T), np.eye(3), atol=0.03)
