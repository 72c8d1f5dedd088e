"""Listening for requests, and stopping without losing one."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Coroutine, Iterator
from typing import Any

from aiohttp import web

from pclp_jax.errors import UserError
from pclp_jax.serving import access
from pclp_jax.serving.api import Api

# A connection that sends no whole header in this time is closed. It is longer than a load balancer's usual minute.
_IDLE_SECONDS = 75
_BACKLOG = 1024
_SETTLE_SECONDS = 0.05
# aiohttp logs the lines of a malformed request, and one of them may hold the token.
_SILENT = logging.Logger("pclp_jax.serving.http", logging.CRITICAL)


def bind(host: str, port: int, token: str | None) -> socket.socket:
    """Returns a listening socket. Without a token, an address beyond loopback is refused before anything is opened."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UserError(f"--host={host} is not an address ({error}). Give one such as 127.0.0.1.") from error
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if token is None and not ipaddress.ip_address(address[0]).is_loopback:
        raise UserError(
            f"--host={host} lets other machines in, so it needs a token in {access.VARIABLE}. Make one:\n"
            f"  {access.HOW_TO_MAKE}"
        )
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Port {port} of {host} cannot be used ({reason}). Choose another --port or --host.") from error


@contextlib.contextmanager
def running(api: Api, listener: socket.socket) -> Iterator[str]:
    """Serves in a thread of its own, and gives the address. At the end, every accepted request gets its answer."""
    loop = asyncio.SelectorEventLoop()
    thread = threading.Thread(target=loop.run_forever, name="serving", daemon=True)

    def run(step: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(step, loop).result()

    thread.start()
    try:
        site, runner = run(_start(api, listener))
        try:
            yield site.name
        finally:
            run(_stop(api, listener, site, runner))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(api: Api, listener: socket.socket) -> tuple[web.SockSite, web.AppRunner]:
    runner = web.AppRunner(
        api.application(),
        handler_cancellation=True,  # A client that leaves gives up its place in the queue.
        auto_decompress=False,
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=1,
        access_log=None,
        logger=_SILENT,
    )
    await runner.setup()
    site = web.SockSite(runner, listener, backlog=_BACKLOG)
    await site.start()
    return site, runner


async def _stop(api: Api, listener: socket.socket, site: web.SockSite, runner: web.AppRunner) -> None:
    # asyncio abandons a connection that it has accepted but not yet set up when the listener closes.
    asyncio.get_running_loop().remove_reader(listener)
    await asyncio.sleep(_SETTLE_SECONDS)
    await site.stop()
    await api.drain()  # First, since the runner's own shutdown stops reading the bodies that are still arriving.
    await runner.cleanup()
