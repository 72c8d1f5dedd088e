"""Work done ahead of its use, by grain's threads or processes, and delivered in order."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(max(os.cpu_count() or 2, 2), 8)


def ahead(
    work: Callable[[Item], Result], items: Sequence[Item], *, threads: int = THREADS, processes: int = 0
) -> Iterator[Result]:
    """Yields `work(item)` for each item. Only a few results are held at a time."""
    if len(items) <= 1 or not (threads or processes):
        yield from map(work, items)
        return
    import grain  # It takes seconds, which a run on a table need not spend.

    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    dataset = grain.MapDataset.source(items).map(work).to_iter_dataset(options)
    if processes:
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(num_workers=processes))
    iterator = iter(dataset)
    try:
        yield from iterator
    finally:
        iterator.close()


def blocks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
