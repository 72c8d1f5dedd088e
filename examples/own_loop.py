"""PCLP in a loop of one's own: 64 labelled rows of 2,000, and three small networks."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from pclp_jax import metrics, pclp

CLASSES, LATENT, FEATURES, LABELED, STEPS = 4, 2, 12, 64, 300


class Encoder(nn.Module):  # S and E: the label logits, then z.
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return nn.Dense(CLASSES + LATENT)(nn.relu(nn.Dense(32)(x)))


class Generator(nn.Module):
    @nn.compact
    def __call__(self, codes: jax.Array, train: bool) -> jax.Array:
        return nn.Dense(FEATURES)(nn.relu(nn.Dense(32)(codes)))


class Discriminator(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, codes: jax.Array) -> jax.Array:
        return nn.Dense(1)(nn.relu(nn.Dense(32)(jnp.hstack([x, codes]))))


rng = np.random.default_rng(0)
truth = (rng.random((2000, CLASSES)) < 0.3).astype(np.float32)
x = (truth @ rng.normal(size=(CLASSES, FEATURES)) + rng.normal(0, 0.7, (2000, FEATURES))).astype(np.float32)
labels = np.where(np.arange(2000)[:, None] < LABELED, truth, np.nan)
algorithm = pclp.build(Encoder(), Generator(), Discriminator(), optax.adam(3e-3), latent=LATENT)


def next_batch() -> pclp.Batch:
    rows = np.concatenate([rng.integers(LABELED, size=16), rng.integers(LABELED, 2000, size=48)])
    return pclp.Batch(x[rows], labels[rows])


def report(state: pclp.PclpState) -> None:
    logits = np.asarray(Encoder().apply(state.encoder.variables, x[LABELED:], False))[:, :CLASSES]
    print(f"mAP on the unlabelled rows: {metrics.mean_average_precision(truth[LABELED:], logits):.1f}")


if __name__ == "__main__":
    key = jax.random.key(0)
    state, step = jax.jit(algorithm.init)(key, next_batch()), jax.jit(algorithm.step)
    report(state)
    for number in range(STEPS):
        state, info = step(state, next_batch(), jax.random.fold_in(key, number))
    report(state)
    assert info.loss < 1, "it did not learn"
