"""The routes `POST /predict` and `GET /health`, and the limits on the requests that are in progress."""

import asyncio
import functools
import logging
from concurrent import futures
from http import HTTPStatus
from typing import Any

from aiohttp import typedefs, web

from pclp_jax.model import Model
from pclp_jax.serving import access, bodies, scoring
from pclp_jax.serving.batching import Batcher
from pclp_jax.serving.refusal import Refusal, too_large

_HELD_BYTES = 2**29  # The bodies of all requests in progress, counted as they arrive.
_TRANSFER_SECONDS = 60  # The time that a client has to send a body, and again to take the answer.
_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}

log = logging.getLogger("pclp_jax")


class Api:
    """Answers requests with one model. The event loop only moves bytes; threads read the bodies and score them.

    Attributes:
      answered: how many examples have been given tags.
    """

    def __init__(self, model: Model, token: str | None) -> None:
        self.answered = 0
        self._model, self._token = model, token
        self._reader = bodies.reader_for(model)
        self._reading_thread = futures.ThreadPoolExecutor(1, "reading")
        self._batcher = Batcher(functools.partial(scoring.answer_or_refuse, model))
        self._accepted: set[asyncio.Task[Any]] = set()
        self._held_bytes = 0
        self._is_stopping = False

    def warm_up(self) -> None:
        """Compiles the model and puts it on the device, so that the first request is as quick as any."""
        scoring.answer(self._model, [example.value for example in self._reader.read(self._reader.sample(), "")])

    def application(self) -> web.Application:
        """Returns the routes as an application."""
        app = web.Application(middlewares=[_errors_as_json])
        app.add_routes([web.post("/predict", self._predict), web.get("/health", self._health)])
        return app

    async def drain(self) -> None:
        """Refuses new requests, and waits until each that was accepted has been sent its answer."""
        self._is_stopping = True
        await asyncio.gather(*self._accepted, return_exceptions=True)
        await self._batcher.close()
        self._reading_thread.shutdown()

    async def _health(self, request: web.Request) -> web.Response:
        """Tells a probe, which has no token, that the server is ready. Those who are let in also get the model."""
        self._check_running()
        if access.refusal(request.headers, self._token):
            return web.json_response({"status": "ok"})
        model, reader = self._model, self._reader
        table: dict[str, Any] = {"width": model.inputs.width} if model.inputs.width else {}
        table |= {"columns": model.inputs.columns} if table or model.inputs.columns else {}
        return web.json_response(
            {"status": "ok", "method": model.method, "takes": model.encoder.takes.kind, **table}
            | {"thresholds": dict(zip(model.classes, model.thresholds.tolist(), strict=True))}
            | {"withheld": model.withheld, "max_bytes": reader.max_bytes, "max_examples": reader.max_examples}
        )

    async def _predict(self, request: web.Request) -> web.StreamResponse:
        if refusal := access.refusal(request.headers, self._token):
            raise refusal
        if request.query_string:
            raise Refusal(HTTPStatus.BAD_REQUEST, "/predict takes no query. `pclp serve --precision` sets thresholds.")
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the body as it is, with no Content-Encoding.")
        self._check_running()
        self._check_size(request.content_length or 0)
        self._check_room(examples=1, size=request.content_length or 0)
        task = asyncio.create_task(_errors_as_json(request, self._answer_and_send))
        self._accepted.add(task)
        task.add_done_callback(self._accepted.discard)
        return await task

    async def _answer_and_send(self, request: web.Request) -> web.StreamResponse:
        body = bytearray()
        try:
            await self._receive(request, body)
            response = await self._answer(body, request.headers.get("Content-Type", ""))
        finally:
            self._held_bytes -= len(body)
            body.clear()
        await _send(request, response)
        return response

    async def _receive(self, request: web.Request, body: bytearray) -> None:
        """Fills `body`. A slow client holds only the bytes that it has sent, and so keeps nobody else out."""
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                async for chunk in request.content.iter_any():
                    self._check_size(len(body) + len(chunk))
                    self._check_room(size=len(chunk))
                    body += chunk
                    self._held_bytes += len(chunk)
        except TimeoutError:
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, f"The body took over {_TRANSFER_SECONDS} s to arrive.") from None
        except web.RequestPayloadError:
            raise Refusal(HTTPStatus.BAD_REQUEST, "The body's chunks are malformed.") from None

    async def _answer(self, body: bytearray, content_type: str) -> web.Response:
        examples = await asyncio.get_running_loop().run_in_executor(
            self._reading_thread, lambda: self._reader.read(bytes(body), content_type)
        )
        readable = [example for example in examples if not isinstance(example.value, Refusal)]
        self._check_room(examples=len(readable))
        scored = iter(await self._batcher.answers(readable))
        answers = [example.value if isinstance(example.value, Refusal) else next(scored) for example in examples]
        entries = [
            {self._model.encoder.takes.name_column: example.name}
            | ({"error": str(answer)} if isinstance(answer, Refusal) else answer)
            for example, answer in zip(examples, answers, strict=True)
        ]
        refused = [answer for answer in answers if isinstance(answer, Refusal)]
        if len(refused) == len(answers):
            return web.json_response({"error": str(refused[0]), "predictions": entries}, status=refused[0].status)
        self.answered += len(answers) - len(refused)
        return web.json_response({"predictions": entries})

    def _check_running(self) -> None:
        if self._is_stopping:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping.")

    def _check_size(self, size: int) -> None:
        if size > self._reader.max_bytes:
            raise too_large(f"A request may have {self._reader.max_bytes:,} bytes. Send less at a time.")

    def _check_room(self, examples: int = 0, size: int = 0) -> None:
        if len(self._batcher) + examples > self._reader.max_waiting or self._held_bytes + size > _HELD_BYTES:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Too many requests are waiting. Send this one again shortly.")


@web.middleware
async def _errors_as_json(request: web.Request, handler: typedefs.Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        status, cause, headers = int(refusal.status), str(refusal), _HEADERS_BY_STATUS.get(refusal.status, {})
    except web.HTTPException as error:
        status, cause = error.status, f"{error.reason}. This server answers POST /predict and GET /health."
        headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
    except ConnectionError:  # The client has left.
        raise
    except Exception:
        log.exception("A request failed.")
        status, cause, headers = 500, "The server failed on this request. Its log says why.", {}
    response = web.json_response({"error": cause}, status=status, headers=headers)
    await _send(request, response)
    return response


async def _send(request: web.Request, response: web.Response) -> None:
    """Returns once the system has the whole response, so that the process may end. A stalled client is dropped."""
    if transport := request.transport:
        transport.set_write_buffer_limits(0)
        try:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                await response.prepare(request)
                await response.write_eof()
        except TimeoutError:
            transport.abort()
