"""The pure steps under a mesh of seeds and data. Run by a test, in a process that has four CPU devices."""

import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding

from pclp_jax import axis, pard
from tests import test_pard, test_pclp
from tests.support import assert_trees_close

MESH = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("seed", "data"))
SEED, DATA = jax.P("seed"), jax.P("data")
KEYS = jax.random.split(jax.random.key(0), 2)
close = functools.partial(assert_trees_close, atol=2e-5, rtol=1e-4)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def on_mesh(function, batch, rows=DATA, out=SEED, **options):
    """Gives `function(key, batch)` for each of `KEYS`, with the keys along "seed" and the batch divided as `rows`."""

    def one_seed(keys, batch):
        return jax.tree.map(lambda leaf: leaf[None], function(keys[0], batch))

    return jax.jit(jax.shard_map(one_seed, mesh=MESH, in_specs=(SEED, rows), out_specs=out, **options))(KEYS, batch)


def check_step(build, batch):
    # The seeds share their first state, so nothing but the step itself keeps their gradients apart.
    state = jax.device_get(jax.jit(build().init)(jax.random.key(1), batch))
    plain = jax.jit(build().step)
    alone = [plain(state, batch, key) for key in KEYS]
    assert optax.tree.norm(optax.tree.sub(alone[0][0][1].variables, alone[1][0][1].variables)) > 1e-3

    def step(**options):
        return lambda key, batch: build(**options).step(state, batch, key)

    for check_vma in (True, False):
        close(on_mesh(step(axis_name="data"), batch, check_vma=check_vma), stacked(alone))
    close(on_mesh(step(axis_name=()), batch, rows=jax.P()), stacked(alone))
    close(jax.pmap(step(axis_name=()), "seed", in_axes=(0, None))(KEYS, batch), stacked(alone))

    refused = functools.partial(pytest.raises, ValueError, match=r"axes 'seed', 'data'.* axis_name")
    with refused():
        on_mesh(step(), batch)
    with refused():
        on_mesh(step(), batch, rows=jax.P(), axis_names={"seed"})

    with jax.set_mesh(MESH):
        divided = jax.device_put(batch, NamedSharding(MESH, DATA))
        close(plain(state, divided, KEYS[0]), alone[0])


def check_init(build, batch):
    """A state depends on the key and the shapes alone, so `init` needs no axis and works outside the mesh too."""
    alone = stacked([jax.jit(build(axis_name="data").init)(key, batch) for key in KEYS])
    for axis_name in ("data", None):
        close(on_mesh(build(axis_name=axis_name).init, batch), alone)


class Normalized(nn.Module):
    """A predictor that asks for the batch's axis, as the library's networks do."""

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(nn.BatchNorm(not train, axis_name=axis.bound())(x))


def build_pard(**options):
    return pard.build(Normalized(), pard.Disambiguator(3, 4), optax.sgd(0.5), optax.sgd(0.5), ema=0.9, **options)


def check_posterior(batch):
    def posterior(algorithm, key, batch):
        return algorithm.posterior(algorithm.init(key, batch), batch)

    alone = stacked([jax.jit(functools.partial(posterior, build_pard(axis_name="data")))(key, batch) for key in KEYS])
    for axis_name in ("data", None):
        close(
            on_mesh(functools.partial(posterior, build_pard(axis_name=axis_name)), batch, out=jax.P("seed", "data")),
            alone,
        )


if __name__ == "__main__":
    candidates = test_pard.rows(8)[0]
    for build, batch in ((test_pclp.build, test_pclp.batch()), (build_pard, candidates)):
        check_step(build, batch)
        check_init(build, batch)
    check_step(functools.partial(test_pclp.build, fused=False, order="alternating"), test_pclp.batch())
    check_posterior(candidates)
    print("same")
