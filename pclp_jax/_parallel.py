"""Prefetching: work that threads or processes do ahead of its use, delivered in order."""

import collections
import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# The cores that this process may use, which under a scheduler are fewer than the machine's.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = max(_CORES, 2)

_worker_job: Any = None  # In a worker process: the function that it applies.


def prefetch(
    work: Callable[[Item], Result], items: Sequence[Item], *, threads: int = THREADS, processes: int = 0
) -> Generator[Result, None, None]:
    """Yields `work(item)` for each item, computed by that many `processes`, or else `threads`.

    Only one result for each of them is held at a time. Pillow and NumPy release Python's lock while they work,
    so threads do use the cores.
    """
    done = 0
    if processes and len(items) > 1:
        context = multiprocessing.get_context("spawn")
        pool = futures.ProcessPoolExecutor(processes, context, initializer=_start_worker, initargs=(work,))
        # A scheduler signals the whole process group. The caller may still need some results before it can stop.
        with contextlib.suppress(futures.BrokenExecutor):
            for result in _in_order(pool, _work, items, processes):
                done += 1
                yield result
    if threads and len(items) - done > 1:
        yield from _in_order(futures.ThreadPoolExecutor(threads), work, items[done:], threads)
    else:
        yield from map(work, items[done:])


def blocks(count: int, size: int) -> list[slice]:
    """Returns slices of `size` that cover `count` rows. The last may be shorter."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _in_order(pool: futures.Executor, work: Callable[[Any], Any], items: Sequence[Any], width: int) -> Iterator[Any]:
    submitted = (pool.submit(work, item) for item in items)
    try:
        waiting = collections.deque(itertools.islice(submitted, width))
        while waiting:
            waiting.extend(itertools.islice(submitted, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _worker_job
    _worker_job = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _work(item: Any) -> Any:
    return _worker_job(item)
