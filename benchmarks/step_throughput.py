"""Step throughput against PyTorch and ONNX Runtime, on whatever device is present. It needs a quiet machine.

The rows of a comparison are warmed up and then timed in turn, so a drifting machine treats them alike.
A GPU runs the paper's size in mixed precision on both sides, and a CPU a smaller one in float32.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, jax_steps, timing
from benchmarks.timing import Rows, Runs
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.config.settings import Settings
from pclp_jax.data.batches import Batch
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.diagnostics import synthetic
from pclp_jax.ops import backend

PARTS = ("adversarial", "predictor", "features", "input", "memory")
EXTRAS = ("compile", "modes")
_FORMATS = {"channels first": False, "channels last": True}

_BACKBONES = ("resnet50", "dinov2_small", "siglip2_base")
_PAPER_SIZE = 256
_CPU_SIZES = {"adversarial": 64, "predictor": 224}
_INPUT_EPOCHS = 8
_BASELINE_MODULES = ("torch", "timm", "transformers", "onnx", "onnxruntime")

# For each ratio: the part that it is taken from, and how the names of its baseline's rows start.
_RATIOS = {
    "features": ("features", ("PyTorch,",)),
    "features_onnx": ("features", ("ONNX Runtime",)),
    "predictor": ("predictor", ("PyTorch,", "torch.compile")),
    "adversarial": ("adversarial", ("PyTorch,",)),
    "same_schedule": ("adversarial", ("PyTorch with our schedule", "torch.compile")),
}


def ratio(rows: Rows, baseline: str | tuple[str, ...]) -> float:
    """Returns our speed over that of the fastest row whose name starts with `baseline`."""
    return min(row["seconds"] for name, row in rows.items() if name.startswith(baseline)) / rows["ours"]["seconds"]


def ratios(tables_by_part: dict[str, list[Rows]]) -> dict[str, float]:
    """Returns each ratio whose baseline was timed. Where a part has several tables, the lowest counts."""
    found = {}
    for name, (part, baseline) in _RATIOS.items():
        timed = [rows for rows in tables_by_part.get(part, []) if any(row.startswith(baseline) for row in rows)]
        if timed:
            found[name] = min(ratio(rows, baseline) for rows in timed)
    return found


def missing_modules() -> list[str]:
    """Lists what the baselines need and is not installed."""
    return [name for name in _BASELINE_MODULES if importlib.util.find_spec(name) is None]


def baseline_steps(settings: Settings, batch: Batch, targets: np.ndarray | None, compiled: bool) -> tuple[Runs, Rows]:
    """Returns PyTorch's compiled step or its eager forms, by their row's name, and the arithmetic of the eager ones.

    With `targets`, which are pseudo-labels, it is the predictor's step. Without them it is the adversarial one.
    """
    from benchmarks import torch_steps

    def baseline(channels_last: bool, lean: bool = False) -> Callable[[], Any]:
        if targets is not None:
            return torch_steps.Predictor(settings, batch, targets, channels_last, compiled).step
        step = torch_steps.Adversarial(settings, batch, channels_last, compiled)
        return step.lean if lean else step.released

    if compiled:
        return {"torch.compile": baseline(True, lean=True)}, {}
    # A GPU's tensor cores want the channels last.
    formats = _FORMATS if torch_steps.DEVICE == "cpu" else {"channels last": True}
    runs = {f"PyTorch, {name}": baseline(last) for name, last in formats.items()}
    if targets is None:
        runs["PyTorch with our schedule"] = baseline(True, lean=True)
    return runs, {name: {"gflop": torch_steps.gflop(run)} for name, run in runs.items()}


def baseline_passes(name: str, paths: list[str]) -> tuple[Runs, Rows]:
    """Returns the feature passes of PyTorch and ONNX Runtime by their row's name, and no further facts."""
    from benchmarks import baseline_features

    return baseline_features.runs(name, paths), {}


def compare(baselines: list[timing.Prepare], ours: Runs, repeats: int) -> Rows:
    """Times our runs in this process, in turn with each baseline in its own, if those are installed."""
    runs: Runs = {}
    facts: Rows = {}
    with contextlib.ExitStack() as processes:
        for prepare in [] if missing_modules() else baselines:
            their_runs, their_facts = processes.enter_context(timing.in_own_process(prepare))
            runs, facts = runs | their_runs, facts | their_facts
        return {name: row | facts.get(name, {}) for name, row in timing.time_in_turn(runs | ours, repeats).items()}


def compare_step(part: str, flags: argparse.Namespace) -> Rows:
    settings = jax_steps.voc(_CPU_SIZES[part] if backend.on_cpu() else _PAPER_SIZE)
    if part == "adversarial":
        case, targets = synthetic.adversarial(settings), None
    else:
        case = synthetic.predictor(settings, rows=(2, 6) if backend.on_cpu() else (16, 48))
        targets = np.asarray(case.state.memory["targets"])
    baselines: list[timing.Prepare] = [
        functools.partial(baseline_steps, settings, case.batch, targets, compiled)
        for compiled in ((False, True) if "compile" in flags.extras else (False,))
    ]
    facts = {"gflop": jax_steps.gflop(case)} if backend.on_cpu() else {}
    modes = ("jit", "pmap", "eager") if "modes" in flags.extras else ()
    run, compilation = jax_steps.prepare(case, "sharded")
    ours = {"ours": run} | {f"ours, {mode}": jax_steps.prepare(case, mode)[0] for mode in modes}
    rows = compare(baselines, ours, flags.repeats)
    rows["ours"] |= facts | compilation
    return rows


def compare_features(name: str, paths: list[str], repeats: int) -> Rows:
    ours = {"ours": jax_steps.features(BackboneSettings(name), PictureFiles(paths))}
    return compare([functools.partial(baseline_passes, name, paths)], ours, repeats)


def peak_memory(remat: bool) -> dict[str, float]:
    """Returns the peak memory of this whole process after it compiles and runs the adversarial step at 256 px."""
    run, facts = jax_steps.prepare(synthetic.adversarial(jax_steps.voc(256, remat)), "sharded")
    began = time.perf_counter()
    run()
    return {"seconds": time.perf_counter() - began, "peak_gb": _peak_bytes() / 1e9, **facts}


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # There `ru_maxrss` starts at the parent's.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_input(paths: list[str]) -> Rows:
    """Returns the pictures a second that one core brings from 640 x 480 JPEG files to both views."""
    first, later = synthetic.input_rate(paths, _PAPER_SIZE, _INPUT_EPOCHS, threads=0)
    return {"ours": {"later_epochs": later, "first_epoch": first}}


def show(title: str, rows: Rows, stream: Any) -> None:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = ([name, *(f"{row[c]:.3g}" if c in row else "" for c in columns)] for name, row in rows.items())
    print(common.table([title, *columns], lines), file=stream, flush=True)


def measure(flags: argparse.Namespace, paths: list[str]) -> dict[str, Any]:
    """Measures the chosen parts, the quickest first, and shows each table as soon as it is measured."""
    import jax

    tables: dict[str, Rows] = {}
    tables_by_part: dict[str, list[Rows]] = {part: [] for part in flags.parts}

    def record(part: str, rows: Rows, title: str = "") -> None:
        show(title or part, rows, sys.stderr if flags.json else sys.stdout)
        tables[title or part] = rows
        tables_by_part[part].append(rows)

    if "input" in flags.parts:
        record("input", measure_input(paths))
    for name in flags.backbones if "features" in flags.parts else []:
        record("features", compare_features(name, paths, flags.repeats), f"{name}, {len(paths)} pictures")
    for part in (part for part in ("predictor", "adversarial") if part in flags.parts):
        record(part, compare_step(part, flags))
    if "memory" in flags.parts and backend.on_cpu():  # On a GPU, the tables above have it as planned_gb.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            kinds = {"ours": False, "ours, remat": True} if flags.remat else {"ours": False}
            record("memory", {name: pool.apply(peak_memory, (remat,)) for name, remat in kinds.items()})
    machine = {"device": jax.devices()[0].device_kind, "devices": jax.device_count()}
    return {"ratios": ratios(tables_by_part), **machine, "tables": tables}


def main(flags: argparse.Namespace) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs its share of a GPU.
    if missing := missing_modules():
        print(
            f"Only our side is timed, since {', '.join(missing)} cannot be found. "
            "For the baselines, run this in the clone: pip install '.[torch,onnx]'",
            file=sys.stderr,
        )
    with tempfile.TemporaryDirectory() as folder:
        results = measure(flags, synthetic.photographs(Path(folder), flags.pictures))
    if flags.json:
        print(json.dumps(results, indent=2))
    else:
        print(", ".join(f"{name}: {value:.2f}x" for name, value in results["ratios"].items()))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--json", action="store_true")
    flags.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    flags.add_argument(
        "--extras",
        nargs="+",
        choices=EXTRAS,
        default=[],
        help="also time torch.compile, or our step with jit, pmap and neither",
    )
    flags.add_argument("--remat", action="store_true", help="measure the memory with rematerialisation too")
    flags.add_argument("--backbones", nargs="+", choices=_BACKBONES, default=_BACKBONES)
    flags.add_argument("--repeats", type=int, default=7)
    flags.add_argument("--pictures", type=int, default=24)
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
