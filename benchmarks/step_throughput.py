"""Step throughput against PyTorch, on whatever device is present. It needs the `torch` extra and a quiet machine.

The rows of a comparison are warmed up and then timed in turn, so a drifting machine treats them alike.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, jax_steps

PARTS = ("adversarial", "predictor", "features", "input", "memory")
EXTRAS = ("compile", "modes")
_WARM_UP = 3  # Calls. The heap takes that many to reach its size.
_FORMATS = {"channels first": False, "channels last": True}

Rows = dict[str, dict[str, float]]


def race(runs: dict[str, Callable[[], Any]], repeats: int) -> Rows:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(_WARM_UP + repeats):
        for name, run in runs.items():
            began = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - began)
            print(f"{name}: {times[name][-1]:.2f} s", file=sys.stderr)
    return {
        name: {
            "seconds": float(np.median(found[_WARM_UP:])),
            "lowest": min(found[_WARM_UP:]),
            "highest": max(found[_WARM_UP:]),
            "first_call_seconds": found[0],
        }
        for name, found in times.items()
    }


def ratio(rows: Rows, baseline: str) -> float:
    """Our speed over the baseline's, in its best form."""
    return min(row["seconds"] for name, row in rows.items() if name.startswith(baseline)) / rows["ours"]["seconds"]


def compare_step(part: str, flags: argparse.Namespace) -> Rows:
    from benchmarks import torch_steps

    if part == "adversarial":
        case = jax_steps.adversarial(jax_steps.voc(64))
        runs = {f"PyTorch, {name}": torch_steps.adversarial(64, last, "released") for name, last in _FORMATS.items()}
        runs["PyTorch with our schedule"] = torch_steps.adversarial(64, True, "lean")
    else:
        case = jax_steps.predictor(jax_steps.voc(224))
        runs = {f"PyTorch, {name}": torch_steps.predictor(224, last) for name, last in _FORMATS.items()}
    facts = {name: {"gflop": torch_steps.gflop(run)} for name, run in runs.items()}
    if "compile" in flags.extras:
        runs["torch.compile"] = (
            torch_steps.adversarial(64, True, "lean", True)
            if part == "adversarial"
            else torch_steps.predictor(224, True, True)
        )
    runs["ours"], facts["ours"] = jax_steps.prepare(case, "sharded")
    facts["ours"]["gflop"] = jax_steps.gflop(case)
    if "modes" in flags.extras:
        runs |= {f"ours, {mode}": jax_steps.prepare(case, mode)[0] for mode in ("jit", "pmap", "eager")}
    return {name: row | facts.get(name, {}) for name, row in race(runs, flags.repeats).items()}


def compare_features(name: str, paths: list[str], repeats: int) -> Rows:
    from benchmarks import torch_steps

    forms = [(last, batch) for last in ([True, False] if name == "resnet50" else [False]) for batch in (2, 8)]
    runs = {
        f"PyTorch, batch {batch}{', channels last' * last}": torch_steps.features(name, paths, last, batch)
        for last, batch in forms
    }
    return race({**runs, "ours": jax_steps.features(name, paths)}, repeats)


def peak_memory(remat: bool) -> dict[str, float]:
    """Of a whole process that compiles and runs the adversarial step at 256 px."""
    run, facts = jax_steps.prepare(jax_steps.adversarial(jax_steps.voc(256, remat)), "sharded")
    began = time.perf_counter()
    run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    if (status := Path("/proc/self/status")).exists():  # There `ru_maxrss` starts at the parent's.
        peak = int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e6
    return {"seconds": time.perf_counter() - began, "peak_gb": peak, **facts}


def measure(flags: argparse.Namespace, paths: list[str]) -> dict[str, Any]:
    import jax

    tables: dict[str, Rows] = {}
    ratios = {}
    if "memory" in flags.parts:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            tables["memory"] = {
                "ours" + ", remat" * remat: pool.apply(peak_memory, (remat,))
                for remat in [False, True][: 1 + flags.remat]
            }
    for part in (part for part in ("predictor", "adversarial") if part in flags.parts):
        tables[part] = compare_step(part, flags)
        ratios[part] = ratio(tables[part], "PyTorch,")
    if "features" in flags.parts:
        found = {name: compare_features(name, paths, flags.repeats) for name in ("resnet50", "dinov2_small")}
        tables |= {f"{name}, {len(paths)} pictures": rows for name, rows in found.items()}
        ratios["features"] = min(ratio(rows, "PyTorch,") for rows in found.values())
    if "input" in flags.parts:
        tables[f"input, {len(paths)} pictures"] = race({"one core": jax_steps.input_pipeline(paths)}, flags.repeats)
    return {"ratios": ratios, "device": jax.devices()[0].device_kind, "devices": jax.device_count(), "tables": tables}


def main(flags: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = measure(flags, jax_steps.photographs(Path(folder), flags.pictures))
    if flags.json:
        print(json.dumps(results, indent=2))
        return
    for title, rows in results["tables"].items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        print(
            common.table(
                [title, *columns],
                ([name, *(f"{row[c]:.3g}" if c in row else "" for c in columns)] for name, row in rows.items()),
            )
        )
    print(", ".join(f"{name}: {value:.2f}x" for name, value in results["ratios"].items()))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--json", action="store_true")
    flags.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    flags.add_argument(
        "--extras", nargs="+", choices=EXTRAS, default=[], help="torch.compile; our step with jit, pmap and neither"
    )
    flags.add_argument("--remat", action="store_true", help="measure the memory with rematerialisation too")
    flags.add_argument("--repeats", type=int, default=7)
    flags.add_argument("--pictures", type=int, default=24)
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
