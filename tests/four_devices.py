"""Run by a test, in a process that has four CPU devices."""

import dataclasses

import jax
import numpy as np
from jax.sharding import PartitionSpec

from pclp_jax import axis, config, config_files
from pclp_jax.diagnostics import synthetic
from pclp_jax.ops.devices import Devices
from tests.methods.test_pclp import Descent, small_game
from tests.support import assert_trees_close


def compare(step, state, batch, name):
    key, devices = jax.random.key(1), Devices()
    one = jax.jit(step)(state, batch, key)
    divided = devices.shard(batch)
    assert len(divided.rows.devices()) == 4
    assert divided.rows.sharding.spec == PartitionSpec("data")
    assert_trees_close(jax.jit(step)(devices.replicate(state), divided, key), one, atol=1e-4, rtol=1e-3)
    stacked = jax.tree.map(lambda part: part.reshape(4, -1, *part.shape[1:]), batch)
    mapped = jax.pmap(step, name, in_axes=(None, 0, None))(state, stacked, key)
    assert_trees_close(jax.tree.map(lambda leaf: np.asarray(leaf)[3], mapped), one, atol=1e-4, rtol=1e-3)


if __name__ == "__main__":
    compare(*small_game(bound=0.1), axis.NAME)
    # The convolutional trunk, whose batch norm must pool its statistics over the devices.
    step, state, batch = synthetic.predictor(
        config.resolve(config.updated(config_files.load("demo"), {"backbone.image_size": 16}))
    )
    step = dataclasses.replace(step, optimizer=Descent(0.1))
    variables = jax.tree.map(
        lambda leaf: leaf + np.random.default_rng(0).normal(0, 0.02, leaf.shape).astype("f"), state.learner.variables
    )
    compare(step, state._replace(learner=step.optimizer.start(variables, 10)), batch, "batch")
    print("same")
