"""Data parallelism, in which the state is on every device, and each batch is divided between them."""

import functools
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Devices:
    """A data-parallel mesh of all devices of all processes, unless `chosen` names some."""

    def __init__(self, chosen: tuple[Any, ...] | None = None) -> None:
        chosen = chosen or tuple(jax.devices())
        self.count = len(chosen)
        self.processes = len({device.process_index for device in chosen})
        # `Mesh` has automatic axes, so a step may slice and gather along the batch.
        self._mesh = Mesh(np.array(chosen), ("data",))
        self.replicated = NamedSharding(self._mesh, PartitionSpec())

    @classmethod
    def first_local(cls) -> "Devices":
        """Returns one device of this process, for work that the other processes do not join."""
        return cls(tuple(jax.local_devices()[:1]))

    def share(self, size: int) -> slice:
        """Returns the rows of a batch that this process reads."""
        each, rank = size // self.processes, jax.process_index() % self.processes
        return slice(rank * each, (rank + 1) * each)

    def replicate(self, tree: Any) -> Any:
        """Copies a tree to every device. Each leaf gets memory of its own, as donation requires."""

        def put(leaf: Any) -> jax.Array:
            value = np.asarray(leaf)
            return jax.make_array_from_callback(value.shape, self.replicated, lambda _: value.copy())

        return jax.tree.map(put, tree)

    def shard(self, tree: Any, axis: int = 0) -> Any:
        """Builds whole, sharded arrays from this process's share of the rows."""
        sharding = NamedSharding(self._mesh, PartitionSpec(*[None] * axis, "data"))
        return jax.tree.map(functools.partial(jax.make_array_from_process_local_data, sharding), tree)

    def barrier(self) -> None:
        """Returns once every process has called it."""
        self.any(True)

    def any(self, *flags: bool) -> list[bool]:
        """Returns, for each flag, whether some process raised it."""
        if self.processes == 1:
            return list(flags)
        return list(multihost_utils.process_allgather(np.array(flags)).any(axis=0))


def is_main_process() -> bool:
    """Whether this is the one process that writes a run's files."""
    return jax.process_index() == 0


class Replicas:
    """A tree of arrays, which is copied to each device that asks for it, once."""

    def __init__(self, tree: Any) -> None:
        self._tree, self._copies = tree, dict[Any, Any]()

    def on(self, device: Any) -> Any:
        """Returns the tree on this device."""
        if device not in self._copies:
            self._copies[device] = jax.device_put(self._tree, device)
        return self._copies[device]
