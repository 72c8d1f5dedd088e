"""One pass of a network over many pictures: on every core and device of a process, and divided among processes."""

import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from pclp_jax import _parallel
from pclp_jax.data import decoding
from pclp_jax.data.pictures import Pictures
from pclp_jax.errors import UserError
from pclp_jax.ops import backend

# Several batches at once keep a device busy through the operations that XLA does not divide among cores.
BATCHES_IN_FLIGHT = 8
PICTURES_PER_EXCHANGE = 256  # Of each process: about 50 MB of features.

Result = bytes | str
"""What was computed for a picture, or why it cannot be read."""


def batch_size() -> int:
    """The pictures in a batch. On a CPU, small batches stay in its caches."""
    return 4 if backend.on_cpu() else 32


def run(
    source: Pictures,
    rows: Sequence[int],
    prepare: Callable[[bytes], Any],
    compute: Callable[[Any, Any], Sequence[bytes]],
    variables: Any,
    distributed: bool = False,
) -> Iterator[Result]:
    """Yields a result for each of `rows`, in order.

    Args:
      source: the pictures.
      rows: those of them that are wanted.
      prepare: from a picture's file to its pixels, or a tree of such arrays.
      compute: from the variables and a batch of those, to bytes for each picture. Batches have one size.
      variables: arrays, of which each device gets a copy.
      distributed: each process of a `jax.distributed` job computes a share, and gets all the results.
        They must then all make this call, for the same pictures.
    """
    processes = jax.process_count()
    if not distributed or processes == 1:
        yield from _locally(source, rows, prepare, compute, variables)
        return
    require_same(len(rows))
    share = _locally(source, rows[jax.process_index() :: processes], prepare, compute, variables)
    for block in _parallel.blocks(len(rows), PICTURES_PER_EXCHANGE * processes):
        count = block.stop - block.start
        mine = [next(share) for _ in range(jax.process_index(), count, processes)]
        shares = _exchange(mine, places=-(-count // processes))
        yield from (shares[place % processes][place // processes] for place in range(count))


def logits(
    source: Pictures,
    prepare: Callable[[bytes], Any],
    compute: Callable[[Any, Any], Any],
    variables: Any,
    distributed: bool,
) -> Iterator[np.ndarray | str]:
    """`run` over all the pictures, for a `compute` that gives logits. Yields each picture's (1, c), or its fault."""

    def as_bytes(on_device: Any, batch: Any) -> list[bytes]:
        return [row.tobytes() for row in np.asarray(compute(on_device, batch), np.float32)]

    for result in run(source, range(len(source)), prepare, as_bytes, variables, distributed):
        yield result if isinstance(result, str) else np.frombuffer(result, np.float32)[None]


def require_same(count: int) -> None:
    """Checks that all processes have `count` pictures. They would otherwise wait for each other for ever."""
    counts = np.ravel(multihost_utils.process_allgather(np.int32(count)))
    if (counts != count).any():
        raise UserError(f"The processes of this job must be given the same pictures, and they have {counts.tolist()}.")


def _locally(
    source: Pictures,
    rows: Sequence[int],
    prepare: Callable[[bytes], Any],
    compute: Callable[[Any, Any], Sequence[bytes]],
    variables: Any,
) -> Iterator[Result]:
    size = batch_size()
    blocks = _parallel.blocks(len(rows), size)
    copies = [jax.device_put(variables, device) for device in jax.local_devices()[: len(blocks)]]
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()  # A batch takes a copy, and so runs on that copy's device.
    for copy in copies * BATCHES_IN_FLIGHT:
        free.put(copy)

    def work(block: slice) -> list[Result]:
        prepared, results = {}, dict[int, Result]()
        for place, row in enumerate(rows[block]):
            try:
                prepared[place] = prepare(source.load(row))
            except decoding.BrokenPicture as error:
                results[place] = str(error)
        if prepared:
            batch = jax.tree.map(lambda *each: np.resize(each, (size, *each[0].shape)), *prepared.values())
            copy = free.get()
            try:
                results.update(zip(prepared, compute(copy, batch), strict=False))  # The rest is padding.
            finally:
                free.put(copy)
        return [results[place] for place in sorted(results)]

    for results in _parallel.prefetch(work, blocks, threads=max(_parallel.THREADS, 2 * len(copies))):
        yield from results


def _exchange(results: list[Result], places: int) -> list[list[Result]]:
    """Every process's results, each list padded to `places`."""
    results = results + [b""] * (places - len(results))
    contents = [result.encode() if isinstance(result, str) else result for result in results]
    about = np.array([[len(content) for content in contents], [isinstance(result, str) for result in results]])
    lengths, are_faults = multihost_utils.process_allgather(about.astype(np.int32)).swapaxes(0, 1)

    table = np.zeros((places, lengths.max()), np.uint8)
    for line, content in zip(table, contents, strict=True):
        line[: len(content)] = np.frombuffer(content, np.uint8)
    tables = multihost_utils.process_allgather(table)

    def result(process: int, place: int) -> Result:
        content = tables[process, place, : lengths[process, place]].tobytes()
        return content.decode() if are_faults[process, place] else content

    return [[result(process, place) for place in range(places)] for process in range(len(tables))]
