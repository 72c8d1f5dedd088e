"""The JAX side of the throughput benchmark: the steps that training runs, built by the code that builds them there."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pclp_jax import axis, config, config_files
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.config.settings import Settings
from pclp_jax.data.pictures import Pictures
from pclp_jax.diagnostics.synthetic import CompiledStep, StepCase
from pclp_jax.encoders import cache
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.ops.devices import Devices

Run = Callable[[], Any]

# The work of the authors' steps, which the baseline does too: the whole trunk trains, on two views and no mosaics.
_AS_AUTHORS = {
    "backbone.frozen_stages": 0,
    "pclp": {
        "labeled_batch": 2,
        "unlabeled_batch": 6,
        "loss": "asl",
        "consistency": 0.1,
        "mosaics": 0,
        "weight": 0.001,
        "hold": 0,
        "bound": 0,
        "pieces": 1,
        "learn_h": False,
    },
}


def voc(size: int, remat: bool = False) -> Settings:
    """Returns the settings that are timed: `configs/voc.py` with `_AS_AUTHORS`, at this image size."""
    changes = {**_AS_AUTHORS, "backbone.image_size": size, "backbone.remat": remat}
    return config.resolve(config.updated(config_files.load("configs/voc"), changes))


def prepare(case: StepCase, mode: str) -> tuple[Run, dict[str, float]]:
    """Returns a function that makes one step of `case`, and facts about its compilation.

    `mode` is "sharded" (as in training, over all devices), "jit" (one device), "pmap" or "eager".
    """
    if mode in ("sharded", "jit"):
        running = CompiledStep(case, Devices(tuple(jax.devices()[: 1 if mode == "jit" else None])))
        return running, {"compile_seconds": running.compile_seconds, "planned_gb": running.planned_gb}
    program: Any = case.step
    state, batch = case.state, case.batch
    if mode == "pmap":
        count = jax.local_device_count()
        state = jax.tree.map(lambda leaf: np.stack([leaf] * count), state)
        batch = jax.tree.map(lambda part: part.reshape(count, -1, *part.shape[1:]), batch)
        program = jax.pmap(case.step, axis.NAME, in_axes=(0, 0, None), donate_argnums=0)

    def run() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(program(state, batch, jax.random.key(0)))

    return run, {}


def gflop(case: StepCase) -> float:
    """Returns XLA's count of GFLOP for the step as written, before the compiler rewrites it. Only a CPU gives one."""
    cost: Any = jax.jit(case.step).lower(case.state, case.batch, jax.random.key(0)).cost_analysis()
    return float(cost["flops"] / 1e9)


def features(settings: BackboneSettings, pictures: Pictures) -> Run:
    """Returns a function that computes each backbone's cache entries for the pictures, and does not write them."""
    encoder = FrozenEncoder.from_settings(settings)
    extractors = [each.extractor for each in (encoder, encoder.second) if each]
    return lambda: [list(cache.compute(pictures, range(len(pictures)), extractor)) for extractor in extractors]
