"""Steps on their way to the device: how many go at once, their batches, and the compiled program."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pclp_jax.data.batches import Batch, Batches
from pclp_jax.ops import backend
from pclp_jax.training import allocator
from pclp_jax.training.stage import Metrics, State, Step

_MOST_STEPS = 16  # The steps in one dispatch. More gain nothing, and answer a signal later.
_MOST_NUMBERS = 2**21  # The numbers of one view in one dispatch: 8 MB.
_LARGE_BATCH = 3_000_000  # The numbers in a batch. Two views of eight pictures at 256 px are just above it.


def steps_at_once(batches: Batches) -> int:
    """How many steps go into one dispatch. A step on vectors takes less time than sending it does."""
    if not batches.source.is_fixed:
        return 1
    return max(1, min(_MOST_STEPS, _MOST_NUMBERS // (batches.size * batches.source.row_shape[0])))


def plan(batches: Batches, epochs: float) -> list[range]:
    """The steps of each dispatch. None crosses the end of an epoch."""
    length, most = batches.steps_per_epoch, steps_at_once(batches)
    total = batches.steps(epochs)
    spans = [(start, min(start + length, total)) for start in range(0, total, length)]
    return [range(step, min(step + most, end)) for start, end in spans for step in range(start, end, most)]


def load(batches: Batches, share: slice, steps: range) -> Batch:
    """Stacks this process's `share` of a dispatch's batches. A short dispatch is padded, so all have one shape."""
    made = [batches.at(step, share) for step in steps]
    if steps_at_once(batches) == 1:
        return jax.tree.map(lambda part: part[None], made[0])
    made += made[:1] * (steps_at_once(batches) - len(made))
    return jax.tree.map(lambda *parts: np.stack(parts), *made)


def run_steps(step: Step, state: State, batches: Batch, seed: Any, first: Any, count: Any) -> tuple[State, Metrics]:
    """Steps through the first `count` of the stacked batches, and sums their metrics. Keys come from step numbers."""

    def one(index: Any, state: State) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.key(seed), first + index)
        return step(state, jax.tree.map(lambda part: part[index], batches), key)

    if len(batches.rows) == 1:
        return one(0, state)
    one = jax.jit(one)  # Traced once, for the shapes and for the loop.

    def body(index: Any, carried: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = one(index, carried[0])
        return state, jax.tree.map(jnp.add, carried[1], metrics)

    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), one.eval_shape(jnp.int32(0), state)[1])
    return jax.lax.fori_loop(jnp.int32(0), count, body, (state, zeros))


@functools.lru_cache(maxsize=64)
def _jitted(step: Step, sharding: Any, frugal: bool, deterministic: bool, quick: bool) -> Any:
    program = functools.partial(run_steps, step)
    options = backend.compiler_options(frugal, deterministic, quick)
    return jax.jit(program, donate_argnums=0, out_shardings=sharding, compiler_options=options)


def compiled(
    step: Step, sharding: Any, state: State, batches: Batch, deterministic: bool = False, quick: bool = False
) -> jax.stages.Compiled:
    """Compiles `run_steps` for arguments like these. The state is donated: the program takes over its memory."""
    frugal = sum(part.size for part in jax.tree.leaves(batches)) > _LARGE_BATCH
    jitted = _jitted(step, sharding, frugal, deterministic, quick)
    # A short stage gains little from filled gaps, and a large batch cannot spare their memory.
    with allocator.compiling(fill_gaps=backend.on_cpu() and not (quick or frugal)):
        return jitted.lower(state, batches, np.uint32(0), np.int32(0), np.int32(0)).compile()
