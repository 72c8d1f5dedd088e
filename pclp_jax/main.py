"""The command line. JSON goes to standard output; progress and warnings go to standard error."""

import logging
import signal
import sys
from collections.abc import Sequence
from typing import Any

from pclp_jax.cli import dispatch, remedies
from pclp_jax.cli import flags as command_line


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, by default that of `sys.argv`.

    Returns:
      The exit status: 1 if `doctor` finds a fault, 2 for a user's mistake or a lack of disk or memory, and 128 plus
      the number of a signal.
    """
    flags, overrides = command_line.parse(sys.argv[1:] if arguments is None else arguments)
    try:
        return dispatch.run(flags, overrides)
    except KeyboardInterrupt as stop:
        print("\nStopped. The same command goes on from what was saved.", file=sys.stderr)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    except Exception as error:
        if (message := remedies.explain(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        return 2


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
