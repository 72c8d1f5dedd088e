"""A stage's checkpoints, kept by orbax. Each holds a flat dict of arrays, a format number and a checksum."""

import errno
import logging
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pclp_jax import _files
from pclp_jax.errors import UserError
from pclp_jax.ops.devices import Devices, is_main_process

FORMAT = 2

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Gives the arrays of a checkpoint of an earlier format the names that they have today."""


_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|out of memory|bad_alloc|allocate memory", re.IGNORECASE)
# Tensorstore raises a ValueError for everything, with a status or the system's error number in its text.
_SYSTEM_FAULT = re.compile(
    r"PERMISSION_DENIED|UNAVAILABLE|DEADLINE_EXCEEDED|Input/output error|start new thread|os_error_code='(?!2')"
)
_MISSING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_BLOCK_BYTES = 2**20

log = logging.getLogger("pclp_jax")


def _flat(tree: Any) -> dict[str, Any]:
    """Flattens a tree to named arrays. Names come from the paths, so they do not depend on the nodes' classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {re.sub(r"\W+", "-", jax.tree_util.keystr(path, simple=True, separator="-")): leaf for path, leaf in leaves}


def _checksum(flat: dict[str, Any]) -> int:
    checksum = 0
    for name in sorted(flat):
        checksum = zlib.crc32(np.ascontiguousarray(flat[name]).data, checksum)
    return checksum


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and all that lie behind it. Orbax wraps them."""
    if error is not None:
        yield error
        for inner in (*getattr(error, "exceptions", ()), error.__cause__ or error.__context__):
            yield from _causes(inner)


def _raise_unless_damage(error: Exception, folder: Path) -> None:
    """Raises the true cause if a failed reading was the machine's fault, and so says nothing about the files."""
    for cause in _causes(error):
        if isinstance(cause, MemoryError | jax.errors.JaxRuntimeError) or _OUT_OF_MEMORY.search(str(cause)):
            raise cause
        if isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError) and cause.errno not in _MISSING:
            raise OSError(cause.errno, cause.strerror, cause.filename or str(folder)) if cause.errno else cause
        if _SYSTEM_FAULT.search(str(cause)):
            raise OSError(f"{folder} could not be read: {str(cause)[:300]}") from error
    _read_through(folder)  # Orbax takes some files that it cannot read for missing ones.


def _read_through(path: Path) -> None:
    if path.is_dir():
        for inner in path.iterdir():
            _read_through(inner)
    elif path.is_file():
        with path.open("rb") as stream:
            while stream.read(_BLOCK_BYTES):
                pass


class Checkpoints:
    """The newest two checkpoints of one stage, in `folder`. One of an earlier format is read through `upgrade`."""

    def __init__(self, folder: Path, devices: Devices, upgrade: Upgrade | None = None) -> None:
        import orbax.checkpoint as ocp

        self._ocp, self._folder, self._devices, self._upgrade = ocp, folder.resolve(), devices, upgrade
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(2),
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
        )
        handlers = {"state": ocp.StandardCheckpointHandler(), "about": ocp.JsonCheckpointHandler()}
        try:
            self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handlers)
        except (ValueError, KeyError, TypeError) as error:
            _raise_unless_damage(error, self._folder)
            raise UserError(f"{folder} is damaged ({error}). Move it away to train that stage again.") from error

    def close(self) -> None:
        self._manager.close()

    def check_room(self, tree: Any) -> None:
        """Refuses a disk that cannot take one more checkpoint of `tree`."""
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(tree))
        _files.check_writable(self._folder.parent, "Free some room for checkpoints, and run the command again.", size)

    def save(self, step: int, tree: Any) -> None:
        args, flat = self._ocp.args, _flat(tree)
        about = {"format": FORMAT, "checksum": _checksum(flat)}
        try:
            self._manager.save(step, args=args.Composite(state=args.StandardSave(flat), about=args.JsonSave(about)))
        except ValueError as error:  # How tensorstore reports a failed write.
            reason = "the disk is full" if "No space" in str(error) else str(error)[:300]
            raise OSError(f"{self._folder} could not be written: {reason}") from error

    def restore(self, like: Any) -> tuple[int, Any] | None:
        """The newest checkpoint that is whole, on this run's devices; None if none was ever saved."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        for step in steps:
            try:
                tree = self._read(step, like)
            except UserError:
                raise
            # Orbax and tensorstore raise many kinds of error on damaged files.
            except Exception as error:
                _raise_unless_damage(error, self._folder / str(step))
                log.warning("The checkpoint %s is damaged (%s).", self._folder / str(step), str(error)[:200])
                continue
            for damaged in steps[: steps.index(step)] if is_main_process() else ():
                aside = self._folder.with_name(f"{self._folder.name}-{damaged}.damaged")
                shutil.rmtree(aside, ignore_errors=True)
                (self._folder / str(damaged)).rename(aside)
            self._devices.barrier()  # The other processes wait here for that.
            self._manager.reload()
            return step, tree
        if steps:
            raise UserError(
                f"Every checkpoint in {self._folder} is damaged. Move that folder away to train the stage again."
            )
        return None

    def _read(self, step: int, like: Any) -> Any:
        args, sharding = self._ocp.args, self._devices.replicated
        about = self._manager.restore(step, args=args.Composite(about=args.JsonRestore())).about
        if about["format"] > FORMAT:
            raise UserError(
                f"{self._folder} has format {about['format']}, and this version of pclp-jax reads up to {FORMAT}. "
                "Upgrade pclp-jax to open it."
            )
        stored = self._manager.item_metadata(step).state.tree
        shapes = {name: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for name, x in stored.items()}
        flat = self._manager.restore(step, args=args.Composite(state=args.StandardRestore(shapes))).state
        if _checksum(flat) != about["checksum"]:
            raise ValueError("its checksum does not match")
        if about["format"] < FORMAT and self._upgrade:
            flat = self._upgrade(flat)
        # Arrays that the state does not ask for are left: the first release kept some settings there.
        wanted = _flat(like)
        for name, leaf in wanted.items():
            if name not in flat or flat[name].shape != leaf.shape:
                found = f"has the shape {flat[name].shape} and not {leaf.shape}" if name in flat else "is missing"
                raise UserError(
                    f"The checkpoint {self._folder / str(step)} is whole, but holds another kind of state than this "
                    f"run's: {name} {found}. Resume it with the method and the version that wrote it, or choose "
                    "another --workdir."
                )
        return jax.tree.unflatten(jax.tree.structure(like), [flat[name] for name in wanted])
