"""Running a network over many rows, in batches of one size so that nothing is compiled twice."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pclp_jax import _parallel
from pclp_jax._progress import ProgressMeter
from pclp_jax.data.sources import Source
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops import backend
from pclp_jax.ops.devices import Devices, is_main_process

_PICTURES = 64  # The most pictures in a batch.
_CPU_NUMBERS = 3 * 2**17  # A batch of pixels with no more stays in a CPU's caches.
_MAPS = 32  # The rows in a batch whose patches are read too.
_VECTORS, _NUMBERS = 512, 2**23  # The most rows, and the most numbers in the widest layer of a batch: 32 MB.


@functools.cache
def compiled(network: Network, output: str, sharding: Any = None) -> Callable[[Variables, Any], Any]:
    """Compiles the network's `output`, always in float32, so that a saved model gives the same scores anywhere."""
    exact = network.clone(trunk=network.trunk and network.trunk.exact())
    return backend.jit_exact(lambda variables, inputs: exact.evaluate(variables, inputs)[output], sharding)


def _batch_size(network: Network, source: Source) -> int:
    """Returns the number of rows that one device scores at once."""
    if not source.is_fixed:
        return max(2, min(_PICTURES, _CPU_NUMBERS // math.prod(source.row_shape))) if backend.on_cpu() else _PICTURES
    if "patches" in network.parts:
        return _MAPS
    widest = max(source.row_shape[0], getattr(network.head, "width", 0))
    return max(1, min(_VECTORS, _NUMBERS // widest))


def score(
    network: Network, variables: Variables, source: Source, rows: np.ndarray, devices: Devices, output: str = "logits"
) -> np.ndarray:
    """Returns the network's `output` on the plain view of `rows`, in their order."""
    groups = source.groups_by_shape(rows, network.parts, _batch_size(network, source))
    results = [
        _score_alike(network, variables, source, rows[places], size * devices.count, devices, output)
        for places, size in groups
    ]
    if len(groups) == 1:
        return results[0]
    return np.concatenate(results)[np.argsort(np.concatenate([places for places, _ in groups]))]


def _score_alike(
    network: Network, variables: Variables, source: Source, rows: np.ndarray, size: int, devices: Devices, output: str
) -> np.ndarray:
    """Scores rows of one shape, in batches of `size`."""
    run, variables = compiled(network, output, devices.replicated), devices.replicate(variables)

    def read(block: slice) -> Any:
        return source.plain(np.resize(rows[block], size)[devices.share(size)], network.parts)

    def work(inputs: Any) -> np.ndarray:
        return np.asarray(run(variables, devices.shard(inputs)))

    blocks = _parallel.blocks(len(rows), size)
    threads = _parallel.THREADS if not source.is_fixed or network.parts else 0
    # Several devices must all see the batches in one order. One device gains from taking several at once.
    results: Iterator[np.ndarray]
    if devices.count == 1:
        results = _parallel.prefetch(lambda block: work(read(block)), blocks, threads=threads)
    else:
        results = map(work, _parallel.prefetch(read, blocks, threads=threads))
    shown = ProgressMeter(results, "scoring", total=len(blocks), leave=False, delay=5, disable=not is_main_process())
    return np.concatenate(list(shown))[: len(rows)]
