"""PCLP's two steps on synthetic pictures, built by the code that builds them for training.

`pclp doctor` and the throughput benchmark run these. They need no data and no network.
"""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from pclp_jax import _parallel, pipeline, scm
from pclp_jax.config.settings import Settings
from pclp_jax.data.batches import Batch, Batches
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.sources import Pixels
from pclp_jax.encoders.trainable import TrainableEncoder
from pclp_jax.methods import start
from pclp_jax.methods.base import State, Task
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops.devices import Devices
from pclp_jax.training import dispatch
from pclp_jax.training.loop import Loop
from pclp_jax.training.stage import Metrics, Step

VOC_CLASSES = 20
_STEPS = 1000  # The length of the imagined run, which only the schedules read.
_JITTER = 0.02  # Added to weights that start at zero, or the first step would leave the trunk without a gradient.


class StepCase(NamedTuple):
    """A training step, with a state and a batch to call it on."""

    step: Step
    state: State
    batch: Batch


def photographs(folder: Path, count: int) -> list[str]:
    """Writes JPEG files of the size of COCO's, with about as much detail, and returns their paths."""
    rng, paths = np.random.default_rng(0), [str(folder / f"{number}.jpg") for number in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8)).resize((640, 480)).save(path, quality=90)
    return paths


def adversarial(settings: Settings, classes: int = VOC_CLASSES) -> StepCase:
    """Builds the step of the first stage, for the settings' networks and batch, with random weights."""
    method = settings.pclp
    task, batch = _task(settings, classes, (method.labeled_batch, method.unlabeled_batch))
    step, prior = method.step(task), scm.init(task.key(0), classes, method.pieces)
    state = step.start(_variables(task, step.encoder), prior, _STEPS, task.rng(1))
    return StepCase(step, state, batch)


def predictor(settings: Settings, classes: int = VOC_CLASSES, rows: tuple[int, int] | None = None) -> StepCase:
    """Builds the step of the second stage. `rows` are the labelled and unlabelled counts, if not the settings'."""
    if rows:
        settings = settings.replace(train={"labeled_batch": rows[0], "unlabeled_batch": rows[1]})
    method = settings.pclp
    task, batch = _task(settings, classes, (settings.train.labeled_batch, settings.train.unlabeled_batch))
    step = method.predictor_step(task, method.predictor_network(task))
    memory = {"targets": np.full(task.labels.shape, 0.5, np.float32), "alpha": np.float32(settings.alpha)}
    return StepCase(step, State(step.optimizer.start(_variables(task, step.network), _STEPS), memory), batch)


class CompiledStep:
    """A `StepCase`, compiled for some devices as the training loop does it.

    Attributes:
      state: the state after the steps so far.
      compile_seconds: how long compiling took.
      planned_gb: the memory that the step needs on one device, by the compiler's plan.
    """

    def __init__(self, case: StepCase, devices: Devices) -> None:
        self.state = devices.replicate(case.state)
        self._batch = devices.shard(jax.tree.map(lambda part: part[None], case.batch), axis=1)
        began = time.perf_counter()
        self._program = dispatch.compiled(case.step, devices.replicated, self.state, self._batch)
        self.compile_seconds = time.perf_counter() - began
        memory: Any = self._program.memory_analysis()
        self.planned_gb = (memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e9

    def __call__(self) -> Metrics:
        """Makes one step, always with the same batch and key, and waits for it."""
        self.state, metrics = self._program(self.state, self._batch, np.uint32(0), np.int32(0), np.int32(1))
        return jax.block_until_ready(metrics)


def input_rate(paths: Sequence[str], size: int, epochs: int, threads: int) -> tuple[float, float]:
    """Measures pictures a second, from files to both views: in the first epoch, and in the `epochs` after it."""
    rows = np.arange(len(paths))
    source = Pixels(PictureFiles(paths), size)
    batches = Batches(source, np.zeros((len(rows), 1)), ((rows, 8),), seed=0, weak=True, cutout=0.5)

    def rate(steps: range) -> float:
        began = time.perf_counter()
        count = sum(len(batch.rows) for batch in _parallel.prefetch(batches.at, steps, threads=threads))
        return count / (time.perf_counter() - began)

    return rate(range(batches.steps(1))), rate(range(batches.steps(1), batches.steps(1 + epochs)))


def _task(settings: Settings, classes: int, rows: tuple[int, int]) -> tuple[Task, Batch]:
    """Builds a task with as many rows as one batch, which grows until the devices can share it."""
    rng, size = np.random.default_rng(0), settings.backbone.image_size
    count = sum(rows) + -sum(rows) % jax.device_count()
    labels = np.full((count, classes), np.nan, np.float32)
    labels[: rows[0]] = rng.random((rows[0], classes)) < 0.3
    encoder = TrainableEncoder.from_settings(dataclasses.replace(settings.backbone, weights="random"))
    # The scaling is the one that pretrained weights would have.
    network = pipeline.network_for(settings.train, classes, encoder).clone(scaling="root")
    source = encoder.source(PictureFiles([]))  # No picture is read: the batch is made here.
    task = Task(settings.for_methods, source, labels, network, Loop(settings.train, settings.seed))
    strong, weak = rng.integers(256, size=(2, count, size, size, 3), dtype=np.uint8)
    batch = Batch(np.arange(count, dtype=np.int32), labels, strong, weak if settings.pclp.consistency else None)
    return task, batch


def _variables(task: Task, network: Network) -> Variables:
    variables, rng = start.init_variables(task, network), task.rng(2)
    variables["params"]["head"] = jax.tree.map(
        lambda leaf: leaf + _JITTER * rng.standard_normal(leaf.shape, np.float32), variables["params"]["head"]
    )
    return variables
