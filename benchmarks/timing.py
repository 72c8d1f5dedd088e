"""Times several runs so that none gains or loses by its place: in turn, and with rivals in separate processes."""

import contextlib
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from pclp_jax import runtime

_WARM_UP = 3  # Calls that are not timed. The heap takes that many to reach its size.

Rows = dict[str, dict[str, float]]
Runs = dict[str, Callable[[], Any]]
Prepare = Callable[[], tuple[Runs, Rows]]  # Returns runs, and facts about them, by their row's name.

_hosted: Runs = {}  # In a process that `in_own_process` started, the runs that live there.


def time_in_turn(runs: Runs, repeats: int) -> Rows:
    """Returns the seconds that each run takes, timed in turn after a warm-up."""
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


@contextlib.contextmanager
def in_own_process(prepare: Prepare) -> Iterator[tuple[Runs, Rows]]:
    """Calls `prepare` in a new process with our allocator settings, and yields its result. The runs stay there.

    Two libraries in one process cut up each other's heap, and are then slower than either is for its users.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), runtime.prepare) as process:

        def run_there(name: str) -> None:
            process.submit(_run_hosted, name).result()

        names, facts = process.submit(_host, prepare).result()
        yield {name: functools.partial(run_there, name) for name in names}, facts


def _host(prepare: Prepare) -> tuple[list[str], Rows]:
    runs, facts = prepare()
    _hosted.update(runs)
    return list(runs), facts


def _run_hosted(name: str) -> None:
    _hosted[name]()
