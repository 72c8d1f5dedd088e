"""Our side of the throughput benchmark: the steps that training runs, built by the code that builds them there."""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from pclp_jax import axis, config, config_files, frozen, pipeline, scm
from pclp_jax.data import cache
from pclp_jax.data.batches import Batch, Batches
from pclp_jax.data.dataset import PictureFiles
from pclp_jax.data.sources import Pixels
from pclp_jax.methods import start
from pclp_jax.methods.base import State, Step, Task
from pclp_jax.methods.pclp import Pclp, Predictor
from pclp_jax.methods.rule import RuleStep
from pclp_jax.nets import weights
from pclp_jax.training import dispatch
from pclp_jax.training.devices import Devices
from pclp_jax.training.loop import Loop

Run = Callable[[], Any]


class Case(NamedTuple):
    step: Step
    state: State
    batch: Batch


def voc(size: int, remat: bool = False) -> ConfigDict:
    changes = {"backbone.image_size": size, "backbone.remat": remat, "train.precision": "float32"}
    return config.updated(config_files.load("configs/voc"), changes)


def _task(settings: ConfigDict, classes: int, labeled: int, unlabeled: int) -> tuple[Task, Batch]:
    size, rows = settings.backbone.image_size, labeled + unlabeled
    labels = np.vstack([np.ones((labeled, classes)), np.full((unlabeled, classes), np.nan)]).astype(np.float32)
    source = Pixels(PictureFiles([]), size)
    task = Task(settings, source, labels, pipeline.network_for(settings, classes, source, True), Loop(settings))
    return task, Batch(
        np.arange(rows, dtype=np.int32),
        labels,
        *task.rng(0).integers(256, size=(2, rows, size, size, 3), dtype=np.uint8),
    )


def adversarial(settings: ConfigDict, classes: int = 20) -> Case:
    method = Pclp(**settings.pclp)
    task, batch = _task(settings, classes, method.labeled_batch, method.unlabeled_batch)
    step, prior = method.step(task), scm.init(task.key(0), classes, method.pieces)
    return Case(step, method.state(step, start.blank(task, step.game.encoder), prior, 1000, task.rng(1)), batch)


def predictor(settings: ConfigDict, classes: int = 20, rows: tuple[int, int] = (2, 6)) -> Case:
    task, batch = _task(settings, classes, *rows)
    step = RuleStep(Predictor("asl", 0.0), task.network, task.recipe())
    memory = {"targets": np.full(task.labels.shape, 0.5, np.float32), "alpha": np.float32(1)}
    return Case(
        step, State(step.recipe.start(start.blank(task, task.network), 1000), memory), batch._replace(weak=None)
    )


def prepare(case: Case, mode: str) -> tuple[Run, dict[str, float]]:
    """`mode` is "sharded" (as in training, over all devices), "jit" (one device), "pmap" or "eager"."""
    state: Any = case.state
    facts: dict[str, float] = {}
    if mode in ("sharded", "jit"):
        devices = Devices(tuple(jax.devices()[: 1 if mode == "jit" else None]))
        state = devices.replicate(state)
        rest: tuple = (
            devices.divide(jax.tree.map(lambda part: part[None], case.batch), 1),
            np.uint32(0),
            np.int32(0),
            np.int32(1),
        )
        began = time.perf_counter()
        program: Any = dispatch.compiled(case.step, devices.everywhere, state, rest[0])
        memory = program.memory_analysis()
        facts = {
            "compile_seconds": time.perf_counter() - began,
            "planned_gb": (memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e9,
        }
    elif mode == "pmap":
        count = jax.local_device_count()
        state = jax.tree.map(lambda leaf: np.stack([leaf] * count), state)
        rest = (jax.tree.map(lambda part: part.reshape(count, -1, *part.shape[1:]), case.batch), jax.random.key(0))
        program = jax.pmap(case.step, axis.NAME, in_axes=(0, 0, None), donate_argnums=0)
    else:
        program, rest = case.step, (case.batch, jax.random.key(0))

    def run() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(program(state, *rest))

    return run, facts


def gflop(case: Case) -> float:
    """XLA's count for the step as it is written, before the compiler rewrites it."""
    cost: Any = jax.jit(case.step).lower(case.state, case.batch, jax.random.key(0)).cost_analysis()
    return float(cost["flops"] / 1e9)


def features(name: str, paths: Sequence[str]) -> Run:
    extractor = frozen.extractor(name, weights.load(name), 224)
    return lambda: list(cache.compute(PictureFiles(paths), range(len(paths)), extractor))


def input_pipeline(paths: Sequence[str]) -> Run:
    """On one core: decoding, and both views."""
    rows = np.arange(len(paths))
    batches = Batches(Pixels(PictureFiles(paths), 224), np.zeros((len(rows), 1)), ((rows, len(rows)),), 0, True, 0.5)
    return functools.partial(batches.at, 0)


def photographs(folder: Path, count: int) -> list[str]:
    """JPEG files of the size of VOC's, with about as much detail."""
    from PIL import Image

    rng, paths = np.random.default_rng(0), [str(folder / f"{number}.jpg") for number in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8)).resize((500, 375)).save(path, quality=90)
    return paths
