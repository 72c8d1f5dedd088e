"""Our side of the throughput benchmark: the steps that training runs, built by the code that builds them there."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from pclp_jax import axis, config, config_files
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.diagnostics.trials import Case, Running, adversarial, photographs, predictor
from pclp_jax.encoders import cache
from pclp_jax.encoders.base import Encoder
from pclp_jax.ops.devices import Devices

__all__ = ["adversarial", "photographs", "predictor"]

Run = Callable[[], Any]


def voc(size: int, remat: bool = False) -> ConfigDict:
    """`configs/voc.py` at this image size, with the authors' batch in the adversarial stage."""
    changes = {"backbone.image_size": size, "backbone.remat": remat, "pclp.labeled_batch": 2, "pclp.unlabeled_batch": 6}
    return config.updated(config_files.load("configs/voc"), changes)


def prepare(case: Case, mode: str) -> tuple[Run, dict[str, float]]:
    """`mode` is "sharded" (as in training, over all devices), "jit" (one device), "pmap" or "eager"."""
    if mode in ("sharded", "jit"):
        running = Running(case, Devices(tuple(jax.devices()[: 1 if mode == "jit" else None])))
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


def gflop(case: Case) -> float:
    """XLA's count for the step as it is written, before the compiler rewrites it. Only a CPU gives one."""
    cost: Any = jax.jit(case.step).lower(case.state, case.batch, jax.random.key(0)).cost_analysis()
    return float(cost["flops"] / 1e9)


def features(name: str, paths: Sequence[str]) -> Run:
    """From files to the entries of the cache, which are not written."""
    extractor = Encoder.open(BackboneSettings(name=name), trains=False).first
    return lambda: list(cache.compute(PictureFiles(paths), range(len(paths)), extractor))
