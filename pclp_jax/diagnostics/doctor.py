"""The checks of `pclp doctor`: whether this machine trains rightly, and how fast. They need no data or network."""

import importlib.metadata
import logging
import platform
import tempfile
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

import pclp_jax
from pclp_jax import _parallel, config, config_files
from pclp_jax.config.settings import Settings
from pclp_jax.diagnostics import synthetic
from pclp_jax.diagnostics.synthetic import CompiledStep, StepCase
from pclp_jax.methods.base import State
from pclp_jax.ops import backend
from pclp_jax.ops.devices import Devices
from pclp_jax.training.checkpoints import Checkpoints

# The networks of `voc`, small enough for a CPU to compile in seconds. G and D keep their attention.
SMALL = {
    "backbone": {"name": "tiny", "image_size": 32, "frozen_stages": 0},
    "train": {"labeled_batch": 2, "unlabeled_batch": 6},
    "pclp": {"labeled_batch": 2, "unlabeled_batch": 6, "width": 8, "head_width": 32},
}
# bfloat16 keeps 8 bits, so a loss moves by about 1%. A wrong kernel moves it, or turns a gradient, far more.
LOSS_TOLERANCE = 0.05
MIN_COSINE = 0.9
_LOSSES = ("loss", "critic_loss")
_WARM_UP, _TIMED = 3, 10  # The steps that are made before timing, and those that are timed.
_PICTURES_PER_THREAD, _INPUT_EPOCHS = 16, 8

log = logging.getLogger("pclp_jax")


def run() -> dict[str, Any]:
    """Runs every check, and returns the report. Its "ok" is true if they all passed."""
    began, voc = time.monotonic(), config_files.load("configs/voc")
    paper, small = config.resolve(voc), config.resolve(config.updated(voc, SMALL))
    timed = small if backend.on_cpu() else paper
    report: dict[str, Any] = {
        "versions": _versions(),
        "devices": [f"{device.platform}: {device.device_kind}" for device in jax.devices()],
        "size": "small" if backend.on_cpu() else "paper",
        "steps": {},
    }
    builders = {"adversarial": synthetic.adversarial, "predictor": synthetic.predictor}
    log.info("Compiling and checking the steps. That takes a few minutes.")
    # One compilation keeps about four cores busy, so they all go at once. Timing waits until they are over.
    with futures.ThreadPoolExecutor(3 * len(builders)) as pool:
        started = {name: _submit(pool, build, timed, small) for name, build in builders.items()}
    for name, parts in started.items():
        log.info("Timing the %s step.", name)
        report["steps"][name] = _check_and_time(timed, *(part.result() for part in parts))
    log.info("Measuring the input.")
    report["input"] = _input_throughput(paper.backbone.image_size)
    report["memory"] = _memory()
    checks = [check["ok"] for step in report["steps"].values() for check in step["checks"].values()]
    return {"ok": all(checks), **report, "seconds": round(time.monotonic() - began, 1)}


def against_float32(build: Callable[[Settings], StepCase], settings: Settings) -> dict[str, Any]:
    """Compares the losses and gradients of one bfloat16 step on all devices with a float32 step on the CPU."""
    ours = CompiledStep(build(_with_precision(settings, "bfloat16")), Devices())
    reference = CompiledStep(build(_with_precision(settings, "float32")), _cpu())
    error = _loss_error(ours(), reference())
    gradients = (_gradients(each.state) for each in (ours, reference))
    cosines = {name: _cosine(first, second) for (name, first), (_, second) in zip(*gradients, strict=True)}
    ok = error <= LOSS_TOLERANCE and all(cosine >= MIN_COSINE for cosine in cosines.values())
    return {"ok": ok, "loss_error": error, "gradient_cosines": cosines}


def _submit(
    pool: futures.Executor, build: Callable[[Settings], StepCase], timed: Settings, small: Settings
) -> list[futures.Future[Any]]:
    """Submits the slow work for one step, and returns the futures of the arguments of `_check_and_time`."""

    def compiled() -> tuple[StepCase, CompiledStep]:
        case = build(timed)
        return case, CompiledStep(case, Devices())

    def on_cpu() -> dict[str, Any] | None:
        # The backward pass at the paper's size would take a CPU minutes, so only the losses are compared there.
        return None if timed is small else _losses_on_cpu(build(_with_precision(timed, "float32")))

    return [pool.submit(compiled), pool.submit(against_float32, build, small), pool.submit(on_cpu)]


def _check_and_time(
    timed: Settings, compiled: tuple[StepCase, CompiledStep], small_check: dict[str, Any], losses: dict[str, Any] | None
) -> dict[str, Any]:
    (case, step), checks = compiled, {"small_against_float32": small_check}
    if losses is not None:
        error = _loss_error(step(), losses)
        checks["against_float32"] = {"ok": error <= LOSS_TOLERANCE, "loss_error": error}
    times = []
    for _ in range(_WARM_UP + _TIMED):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    seconds = float(np.median(times[_WARM_UP:]))
    checks["finite"] = {"ok": all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(step.state)))}
    checks["resumes"] = _resumes(step, case.state)
    return {
        "precision": "float32" if backend.on_cpu() else "bfloat16",
        "image_size": timed.backbone.image_size,
        "rows": len(case.batch.rows),
        "compile_seconds": round(step.compile_seconds, 1),
        "step_seconds": round(seconds, 4),
        "pictures_per_second": round(len(case.batch.rows) / seconds),
        "planned_gb": round(step.planned_gb, 2),
        "checks": checks,
    }


def _resumes(step: CompiledStep, like: State) -> dict[str, Any]:
    """Checks that a checkpoint gives back the same bits, and the next step from it the same losses."""
    with tempfile.TemporaryDirectory() as folder:
        store = Checkpoints(Path(folder), Devices())
        store.save(1, step.state)
        restored = store.restore(like)
        store.close()
    assert restored is not None
    same = all(map(np.array_equal, jax.tree.leaves(step.state), jax.tree.leaves(restored[1])))
    uninterrupted = step()
    step.state = restored[1]
    error = _loss_error(step(), uninterrupted)
    return {"ok": same and error <= LOSS_TOLERANCE, "same_bits": same, "loss_error": error}


def _with_precision(settings: Settings, precision: str) -> Settings:
    return settings.replace(train={"precision": precision})


def _cpu() -> Devices:
    return Devices(tuple(jax.devices("cpu")[:1]))


def _losses_on_cpu(case: StepCase) -> dict[str, Any]:
    def losses(state: State, batch: Any) -> dict[str, Any]:
        metrics = case.step(state, batch, jax.random.fold_in(jax.random.key(0), 0))[1]  # The key of step 0.
        return {name: metrics[name] for name in _LOSSES if name in metrics}

    return jax.jit(losses)(*_cpu().replicate((case.state, case.batch)))


def _loss_error(found: dict[str, Any], wanted: dict[str, Any]) -> float:
    """Returns the largest relative difference between the losses; 1 where a loss is not finite."""
    errors = [abs(float(found[name]) / float(wanted[name]) - 1) for name in _LOSSES if name in wanted]
    return round(float(np.nan_to_num(errors, nan=1, posinf=1).max()), 5)


def _gradients(state: State) -> list[tuple[str, np.ndarray]]:
    """Returns each network's first moment of Adam, which after one step is a multiple of the gradient."""
    networks = {"encoder": state.learner} | {
        name: state.memory[name] for name in ("generator", "critic") if name in state.memory
    }
    found = []
    for name, network in networks.items():
        leaves = jax.tree.leaves_with_path(network.opt_state)
        parts = [np.ravel(leaf) for path, leaf in leaves if ".mu" in jax.tree_util.keystr(path)]
        found.append((name, np.concatenate(parts).astype(np.float64)))
    return found


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return round(float(np.nan_to_num(first @ second / np.sqrt((first @ first) * (second @ second)))), 4)


def _input_throughput(size: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        paths = synthetic.photographs(Path(folder), _PICTURES_PER_THREAD) * _parallel.THREADS
        first, later = synthetic.input_rate(paths, size, _INPUT_EPOCHS, _parallel.THREADS)
    return {"threads": _parallel.THREADS, "pictures_per_second": round(later), "in_the_first_epoch": round(first)}


def _memory() -> dict[str, Any]:
    report = {"host_gb": psutil.virtual_memory().total, "process_gb": psutil.Process().memory_info().rss}
    if device := jax.local_devices()[0].memory_stats():
        report |= {"device_gb": device["bytes_limit"], "device_peak_gb": device["peak_bytes_in_use"]}
    return {name: round(value / 1e9, 2) for name, value in report.items()}


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    backend = jax.devices()[0].client.platform_version
    return {"pclp-jax": pclp_jax.__version__, "python": platform.python_version(), **libraries, "backend": backend}
