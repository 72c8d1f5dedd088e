"""`pclp.build` against Algorithm 1, written out here for networks so small that each is one line."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.nn import sigmoid, softplus

from pclp_jax import pclp
from tests.support import NAN, assert_trees_close, finish, spawn

C, K, D, N = 3, 2, 4, 4  # Classes, latent numbers, features and rows.
RATE = 0.5
KEY = jax.random.key(1)


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        hidden = x @ self.param("w", nn.initializers.normal(1), (D, 2 * (C + K)))
        return {"mean": hidden[:, : C + K], "log_variance": 0.3 * hidden[:, C + K :]}


class Generator(nn.Module):
    @nn.compact
    def __call__(self, codes, train):
        return codes @ self.param("w", nn.initializers.normal(1), (C + K, D))


class Discriminator(nn.Module):
    @nn.compact
    def __call__(self, x, codes):
        return jnp.tanh(jnp.hstack([x, codes]) @ self.param("w", nn.initializers.normal(0.5), (D + C + K, 5))).sum(1)


def batch():
    x, weak = np.random.default_rng(0).normal(size=(2, N, D)).astype(np.float32)
    return pclp.Batch(x, np.array([[1, 0, 1], [0, 0, 1], [NAN] * 3, [NAN] * 3], np.float32), weak)


def prior():
    rng = np.random.default_rng(1)
    affine = {name: {"shift": rng.normal(size=C), "log_slopes": rng.normal(0, 0.3, (C, 1))} for name in "gh"}
    return jax.tree.map(np.float32, {**affine, "adjacency": rng.normal(size=(C, C))})


def build(**settings):
    return pclp.build(Encoder(), Generator(), Discriminator(), optax.sgd(RATE), latent=K, **settings)


@functools.cache
def started():
    return jax.jit(lambda: build().init(jax.random.key(0), batch(), steps=10, prior=prior()))()


def parameters(state):
    players = state.generator.variables["params"]
    return {
        "SE": state.encoder.variables["params"]["w"],
        "G": players["generator"]["w"],
        "F": players["prior"],
        "D": state.discriminator.variables["params"]["w"],
    }


def by_the_paper(p, settings, progress):
    """One step of gradient descent. It shares with the library only how the key is split."""
    x, labels, weak = batch()
    _, real_key, fake_key = jax.random.split(KEY, 3)
    noise, draws = (jax.random.normal(key, (N, C + K)) for key in (real_key, jax.random.split(fake_key)[0]))

    def seen(codes):
        return jnp.hstack([sigmoid(codes[:, :C]), codes[:, C:]]) if settings.get("codes") else codes

    def score(w, x, codes):
        return jnp.tanh(jnp.hstack([x, codes]) @ w).sum(1)

    def real(outputs):
        return weak, seen(outputs[:, : C + K] + jnp.exp(0.15 * outputs[:, C + K :]) * noise)

    def fake(g, f):
        eps = f["h"]["shift"] + jnp.exp(f["h"]["log_slopes"][:, 0]) * draws[:, :C]
        mixed = eps @ jnp.linalg.inv(jnp.eye(C) - jnp.triu(f["adjacency"], 1))  # Eq. 7, for rows.
        codes = seen(jnp.hstack([f["g"]["shift"] + jnp.exp(f["g"]["log_slopes"][:, 0]) * mixed, draws[:, C:]]))
        return codes @ g, codes

    def equation_16(w):
        return softplus(-score(w, *real(weak @ p["SE"]))).mean() + softplus(score(w, *fake(p["G"], p["F"]))).mean()

    new_d = p["D"] - RATE * jax.grad(equation_16)(p["D"])
    faced = new_d if settings.get("order") else p["D"]

    s = jnp.exp(score(faced, *fake(p["G"], p["F"])))
    s = s if "clip" in settings else jnp.clip(s, 0.5, 2)
    at_g, at_f = jax.grad(lambda g, f: -(s * score(faced, *fake(g, f))).mean(), (0, 1))(p["G"], p["F"])
    if "learn_h" in settings:
        at_f["h"] = jax.tree.map(jnp.zeros_like, at_f["h"])

    # The cross-entropy's gradient at a logit is its sigmoid less the target. Each half has 2 C entries.
    supervised_x = np.vstack([weak[:2], x[2:]]) if settings.get("labeled_first") else x
    targets = jnp.vstack([labels[:2], sigmoid(weak[2:] @ p["SE"][:, :C])])
    at_logits = (sigmoid(supervised_x @ p["SE"][:, :C]) - targets) * np.array([1, 1, 0.1, 0.1])[:, None] / (2 * C)
    at_logits *= 1 if settings.get("reduction") else C

    rows = slice(2 if settings.get("rows") else 0, N)
    at_outputs = jax.grad(lambda outputs: score(faced, *real(outputs))[rows].mean())(weak @ p["SE"])
    weight = settings["weight"] * progress
    if settings["bound"]:
        length = jnp.linalg.norm(jnp.hstack([at_outputs[:, : C + K], at_outputs[:, C + K :] / 0.3]))
        weight = jnp.minimum(weight, settings["bound"] * jnp.linalg.norm(at_logits) / length)
    at_se = (weight * weak.T @ at_outputs).at[:, :C].add(supervised_x.T @ at_logits)
    moved = jax.tree.map(lambda old, slope: old - RATE * slope, [p["SE"], p["G"], p["F"]], [at_se, at_g, at_f])
    return dict(zip(("SE", "G", "F", "D"), [*moved, new_d], strict=True))


PRINTED = {"order": "alternating", "codes": "probabilities", "rows": "unlabeled", "clip": None}
RELEASED = {"order": "alternating", "reduction": "mean", "learn_h": False, "labeled_first": 2}


@pytest.mark.parametrize(
    ("settings", "count", "share"),
    [
        ({}, 0, 1),
        ({"fused": False}, 0, 1),
        ({"rows": "unlabeled", "bound": 0.05}, 0, 1),
        (PRINTED, 0, 1),
        ({**PRINTED, "fused": False}, 0, 1),
        (RELEASED, 0, 1),
        ({"hold": 0.2}, 1, 0),
        ({"hold": 0.2}, 3, 0.5),
    ],
)
def test_a_step_is_algorithm_1(settings, count, share):
    settings = {"weight": 0.7, "bound": 0, **settings}
    algorithm = build(**settings)
    state = started()._replace(encoder=started().encoder._replace(count=np.int32(count)))
    before, after = parameters(state), parameters(jax.jit(algorithm.step)(state, batch(), KEY)[0])
    expected = jax.jit(lambda p: by_the_paper(p, settings, share))(before)
    assert all(optax.tree.norm(optax.tree.sub(expected[name], before[name])) > 0.05 for name in before)
    assert_trees_close(after, expected, atol=2e-5, rtol=1e-3)


def test_seeds_under_vmap_are_the_runs_that_they_are_alone():
    algorithm, keys = build(ema=0.9), jax.random.split(KEY, 2)

    def run(key):
        return algorithm.step(algorithm.init(key, batch(), prior=prior()), batch(), key)

    together = jax.jit(jax.vmap(run))(keys)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[1], together), jax.jit(run)(keys[1]), atol=1e-5)
    assert together[1].loss[0] != together[1].loss[1]


def test_a_named_axis_divides_the_batch_and_changes_nothing():
    state = started()
    halves = jax.tree.map(lambda part: part.reshape(2, N // 2, -1), batch())
    divided = jax.jit(jax.vmap(build(axis_name="rows").step, (None, 0, None), axis_name="rows"))(state, halves, KEY)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[0], divided), jax.jit(build().step)(state, batch(), KEY), 1e-5)


def test_one_device_four_devices_and_pmap_give_the_same_update():
    assert finish(spawn("-m", "tests.four_devices", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")).strip() == "same"


def test_both_pure_steps_average_over_data_and_never_over_seeds():
    process = spawn("-m", "tests.seed_and_data_axes", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert finish(process).strip() == "same"


def test_mistakes_in_building_are_named():
    class Mixing(nn.Module):
        @nn.compact
        def __call__(self, x, codes):
            return nn.Dense(1)(nn.BatchNorm(False)(x))

    def trace(algorithm):
        jax.eval_shape(lambda: algorithm.step(algorithm.init(KEY, batch()), batch(), KEY))

    with pytest.raises(ValueError, match="order must be one of"):
        build(order="random")
    with pytest.raises(ValueError, match="needs steps="):
        trace(build(hold=0.3))
    with pytest.raises(ValueError, match="3 label logits and 1 latent"):
        trace(pclp.build(Encoder(), Mixing(), Discriminator(), optax.sgd(1), latent=1)._replace(init=build().init))
    with pytest.raises(ValueError, match="fused=False"):
        trace(pclp.build(Encoder(), Generator(), Mixing(), optax.sgd(1), latent=K))


class Affine(nn.Module):
    """The paper's prior with `prior()` for its parameters, as a user would write it."""

    @nn.compact
    def __call__(self, eps):
        g, h, edges = (self.param(name, lambda _, name=name: prior()[name]) for name in ("g", "h", "adjacency"))
        mixed = (h["shift"] + jnp.exp(h["log_slopes"][:, 0]) * eps) @ jnp.linalg.inv(jnp.eye(C) - jnp.triu(edges, 1))
        return g["shift"] + jnp.exp(g["log_slopes"][:, 0]) * mixed


def test_a_prior_of_ones_own_takes_the_place_of_the_papers():
    algorithm = build(prior=Affine())
    ours, _ = jax.jit(build().step)(started(), batch(), KEY)
    own, _ = jax.jit(algorithm.step)(algorithm.init(jax.random.key(0), batch(), steps=10), batch(), KEY)
    assert_trees_close(parameters(own), parameters(ours), atol=1e-4)
    assert np.abs(own.prior["adjacency"] - prior()["adjacency"]).max() > 0.01


def test_a_prior_may_be_fixed_and_must_give_a_logit_for_each_label():
    class Fixed(nn.Module):
        width: int

        def __call__(self, eps):
            return eps[:, : self.width] - 2

    algorithm = build(prior=Fixed(C))
    state, info = jax.jit(algorithm.step)(algorithm.init(KEY, batch()), batch(), KEY)
    assert state.prior == {} and info.adversarial_share > 0
    with pytest.raises(ValueError, match="must give 3 label logits"):
        build(prior=Fixed(2)).init(KEY, batch())
