"""The command `pclp serve`, which answers requests for tags until it is told to stop."""

import argparse
import logging
import os
import signal
import time
from typing import Any

from pclp_jax import model
from pclp_jax._progress import heartbeat
from pclp_jax.serving import access, server
from pclp_jax.serving.api import Api

_POLL_SECONDS = 0.1

log = logging.getLogger("pclp_jax")


def run(flags: argparse.Namespace) -> dict[str, Any]:
    """Prints the address once the model is warm, and serves until Ctrl-C or SIGTERM. Returns how much it answered."""
    token = access.read_token(os.environ)
    # A wrong address is refused before the model is loaded. The port then stays shut, so that no probe finds it early.
    server.bind(flags.host, flags.port, token).close()
    with heartbeat():
        fitted = model.load(flags.model, flags.allow)
        api = Api(fitted if flags.precision is None else fitted.at_precision(flags.precision), token)
        api.warm_up()

    # A signal that comes twice, as from a terminal and again from a wrapper, must not cut the stopping short.
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    with server.running(api, server.bind(flags.host, flags.port, token)) as address:
        log.info("Ready for POST /predict, with %s. Press Ctrl-C to stop.", fitted.encoder.takes.kind)
        print(address, flush=True)
        while not received:
            time.sleep(_POLL_SECONDS)
        log.info("Stopping, once the requests in progress have their answers.")
    return {"answered": api.answered}
