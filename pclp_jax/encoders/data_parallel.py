"""Running a network over many pictures: on every core and device of a process, and divided among processes."""

import math
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from pclp_jax import _parallel
from pclp_jax.data import decoding
from pclp_jax.data.pictures import Pictures
from pclp_jax.encoders.extractor import Extractor, compiled
from pclp_jax.errors import UserError
from pclp_jax.features import PARTS, Features
from pclp_jax.ops import backend
from pclp_jax.ops.devices import Replicas

# Several batches at once keep a device busy through the operations that XLA does not divide among cores.
BATCHES_IN_FLIGHT = 8
PICTURES_PER_EXCHANGE = 256  # Each process sends this many results at a time: about 50 MB of features.
_ACCELERATOR_BATCH = 32

Result = bytes | str
"""The bytes that were computed for a picture, or why it cannot be read."""


def map_pictures(
    pictures: Pictures,
    rows: Sequence[int],
    prepare: Callable[[bytes], Any],
    compute: Callable[[Any, Any], Sequence[bytes]],
    variables: Replicas,
    distributed: bool = False,
) -> Iterator[Result]:
    """Yields a result for each of `rows`, in order.

    Args:
      pictures: all the pictures.
      rows: the rows of the pictures that are wanted.
      prepare: maps a picture's file to its pixels, or a tree of such arrays; or to its result, if that is known.
      compute: maps the variables and a batch of those to bytes for each picture. Batches have one size.
      variables: the arrays that `compute` takes.
      distributed: each process of a `jax.distributed` job computes a share, and gets all the results.
        They must then all make this call, for the same pictures.
    """
    processes = jax.process_count()
    if not distributed or processes == 1:
        yield from _map_locally(pictures, rows, prepare, compute, variables)
        return
    require_same_count(len(rows))
    share = _map_locally(pictures, rows[jax.process_index() :: processes], prepare, compute, variables)
    for block in _parallel.blocks(len(rows), PICTURES_PER_EXCHANGE * processes):
        count = block.stop - block.start
        mine = [next(share) for _ in range(jax.process_index(), count, processes)]
        shares = _allgather(mine, capacity=-(-count // processes))
        yield from (shares[position % processes][position // processes] for position in range(count))


def map_logits(
    pictures: Pictures,
    prepare: Callable[[bytes], Any],
    compute: Callable[[Any, Any], Any],
    variables: Replicas,
    distributed: bool,
) -> Iterator[np.ndarray | str]:
    """Yields the (1, c) logits that `compute` gives for each picture, or its fault. See `map_pictures`."""

    def as_bytes(on_device: Any, batch: Any) -> list[bytes]:
        return [row.tobytes() for row in np.asarray(compute(on_device, batch), np.float32)]

    for result in map_pictures(pictures, range(len(pictures)), prepare, as_bytes, variables, distributed):
        yield result if isinstance(result, str) else np.frombuffer(result, np.float32)[None]


def map_features(pictures: Pictures, rows: Sequence[int], extractor: Extractor, exact: bool) -> Iterator[Features]:
    """Yields the float32 `Features` of each of `rows`, with n = 1. An unreadable picture raises its error.

    Unless `exact`, they are first rounded as the cache would round them.
    """
    shapes = extractor.backbone.shapes(extractor.size)[: len(PARTS)]
    starts = np.cumsum([math.prod(shape) for shape in shapes[:-1]])
    run = compiled(extractor.backbone) if exact else extractor.features

    def as_bytes(variables: Any, pixels: np.ndarray) -> list[bytes]:
        batch = run(variables, pixels)
        flat = np.hstack([np.reshape(getattr(batch, part), (len(pixels), -1)) for part in PARTS], dtype=np.float32)
        return [row.tobytes() for row in flat]

    results = map_pictures(pictures, rows, extractor.pixels, as_bytes, Replicas(extractor.rounded_variables))
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, str):
            raise pictures.unreadable(row, result)
        parts = np.split(np.frombuffer(result, np.float32), starts)
        yield Features(*(part.reshape(1, *shape) for part, shape in zip(parts, shapes, strict=True)))


def require_same_count(count: int) -> None:
    """Checks that all processes have `count` pictures. They would otherwise wait for each other for ever."""
    counts = np.ravel(multihost_utils.process_allgather(np.int32(count)))
    if (counts != count).any():
        raise UserError(f"The processes of this job must be given the same pictures, and they have {counts.tolist()}.")


def _map_locally(
    pictures: Pictures,
    rows: Sequence[int],
    prepare: Callable[[bytes], Any],
    compute: Callable[[Any, Any], Sequence[bytes]],
    variables: Replicas,
) -> Iterator[Result]:
    # On a CPU each picture goes alone, which is about as quick. So a lone picture pays for no padding, and a result
    # has the same bits in any company: in the cache, in a shard and in a server's answer.
    size, in_flight = (1, _parallel.THREADS + 1) if backend.on_cpu() else (_ACCELERATOR_BATCH, BATCHES_IN_FLIGHT)
    blocks = _parallel.blocks(len(rows), size)
    copies = [variables.on(device) for device in jax.local_devices()[: len(blocks)]]
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()  # A batch takes a copy, and so runs on that copy's device.
    for copy in copies * in_flight:
        free.put(copy)

    def work(block: slice) -> list[Result]:
        prepared, results = {}, dict[int, Result]()
        for position, row in enumerate(rows[block]):
            try:
                ready = prepare(pictures.load(row))
            except decoding.BrokenPicture as error:
                ready = str(error)
            if isinstance(ready, Result):
                results[position] = ready
            else:
                prepared[position] = ready
        if prepared:
            batch = jax.tree.map(lambda *each: np.resize(each, (size, *each[0].shape)), *prepared.values())
            copy = free.get()
            try:
                results.update(zip(prepared, compute(copy, batch), strict=False))  # The rest is padding.
            finally:
                free.put(copy)
        return [results[position] for position in sorted(results)]

    threads = max(_parallel.THREADS + 1, 2 * len(copies), pictures.concurrent_reads)
    for results in _parallel.prefetch(work, blocks, threads=threads):
        yield from results


def _allgather(results: list[Result], capacity: int) -> list[list[Result]]:
    """Gathers every process's results, each list padded to `capacity`."""
    results = results + [b""] * (capacity - len(results))
    contents = [result.encode() if isinstance(result, str) else result for result in results]
    headers = np.array([[len(content) for content in contents], [isinstance(result, str) for result in results]])
    lengths, are_faults = multihost_utils.process_allgather(headers.astype(np.int32)).swapaxes(0, 1)

    table = np.zeros((capacity, lengths.max()), np.uint8)
    for line, content in zip(table, contents, strict=True):
        line[: len(content)] = np.frombuffer(content, np.uint8)
    tables = multihost_utils.process_allgather(table)

    def result(process: int, position: int) -> Result:
        content = tables[process, position, : lengths[process, position]].tobytes()
        return content.decode() if are_faults[process, position] else content

    return [[result(process, position) for position in range(capacity)] for process in range(len(tables))]
