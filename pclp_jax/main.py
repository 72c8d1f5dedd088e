"""The command line. The result goes to standard output; progress and warnings go to standard error."""

import errno
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pclp_jax.cli import dispatch
from pclp_jax.cli import flags as command_line
from pclp_jax.errors import Unreachable, UserError

# The remedies for a job that is too large, by where memory ran out.
_HOST_MEMORY = (
    "Close other programs, or make the job smaller: fewer rows or classes, or a lower backbone.image_size, "
    "train.unlabeled_batch or data.workers."
)
_DEVICE_MEMORY = (
    "Set --config.backbone.remat=True, which gives the same result. Or divide each batch with "
    "--config.train.accumulate=2, or lower backbone.image_size, in a new workdir if this one has checkpoints. "
    "See also whether another program is using the device."
)
_OFFLINE = "With no network, this trains PCLP on generated pictures:\n  python -m pclp_jax.main --config=demo"


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, by default that of `sys.argv`.

    Returns:
      The exit status: 1 if `doctor` finds a fault or a run of `compare` fails, 2 for a user's mistake or a lack of
      disk or memory, and 128 plus the number of a signal.
    """
    flags, overrides = command_line.parse(sys.argv[1:] if arguments is None else arguments)
    try:
        return dispatch.run(flags, overrides)
    except KeyboardInterrupt as stop:
        print("\nStopped. The same command goes on from what was saved.", file=sys.stderr)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 2


def _explain(error: Exception) -> str | None:
    """Returns the message for a fault that the user can mend, or None for one of ours, which needs its traceback."""
    if isinstance(error, Unreachable):
        return f"{error}\n{_OFFLINE}"
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return f"This machine ran out of memory ({error!r}). What was saved is intact. {_HOST_MEMORY}"
    if isinstance(error, OSError):
        return f"{error}. What was saved before is intact; mend this and run the command again.{_about_cache(error)}"
    if isinstance(error, RuntimeError) and "home directory" in str(error):  # From `Path.expanduser`.
        return "A path starts with ~, and names no user's home folder. If the ~ is part of a name, write ./ before it."
    # XLA has one exception for all its faults, which JAX sometimes turns into a ValueError.
    if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
        cause = str(error).strip().splitlines()[0]
        return f"The device ran out of memory ({cause}). What was saved is intact. {_DEVICE_MEMORY}"
    return None


def _about_cache(error: OSError) -> str:
    from pclp_jax import _files

    is_in_cache = error.filename and Path(str(error.filename)).is_relative_to(_files.cache_root())
    return " That is the cache: set PCLP_CACHE to use another folder." if is_in_cache else ""


def _stop(number: int, _: Any) -> None:
    raise KeyboardInterrupt(number)


def run() -> None:
    """Runs the `pclp` program: `main`, with logging to standard error and SIGTERM treated as Ctrl-C."""
    log = logging.getLogger("pclp_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, _stop)
    sys.exit(main())


if __name__ == "__main__":
    run()
