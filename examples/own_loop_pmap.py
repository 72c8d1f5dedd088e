"""The loop of own_loop.py under `pmap`. For two devices on a CPU, set JAX_NUM_CPU_DEVICES=2."""

import jax
from flax import jax_utils
from own_loop import STEPS, algorithm, next_batch, report

devices, key = jax.local_device_count(), jax.random.key(0)
state = jax_utils.replicate(jax.jit(algorithm.init)(key, next_batch()))
# Every device gets the same key and its own share of the batch. The step averages over the named axis.
step = jax.pmap(algorithm.step, axis_name="batch", in_axes=(0, 0, None))
for number in range(STEPS):
    shares = jax.tree.map(lambda part: part.reshape(devices, -1, *part.shape[1:]), next_batch())
    state, info = step(state, shares, jax.random.fold_in(key, number))
report(jax_utils.unreplicate(state))
assert info.loss.mean() < 1, "it did not learn"
