"""The queue in which the examples of all requests wait for the model, and leave in batches."""

import asyncio
import collections
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from pclp_jax.serving.bodies import Example
from pclp_jax.serving.scoring import Answer

# While one batch ends on a single core, or its answers travel, a second keeps the device busy.
_BATCHES_IN_FLIGHT = 2


class Batcher:
    """Scores examples in their order of arrival. Use it from one event loop.

    No example waits for company: a batch is whatever arrived while the model was busy.
    """

    def __init__(self, score: Callable[[list[Any]], list[Answer]]) -> None:
        self._score = score
        self._waiting: collections.deque[tuple[Example, asyncio.Future[Answer]]] = collections.deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._threads = futures.ThreadPoolExecutor(_BATCHES_IN_FLIGHT, "scoring")

    def __len__(self) -> int:
        return len(self._waiting)

    async def answers(self, examples: Sequence[Example]) -> list[Answer]:
        """Returns each example's answer. If the call is cancelled, those that still wait are not scored."""
        promised = [asyncio.get_running_loop().create_future() for _ in examples]
        self._waiting.extend(zip(examples, promised, strict=True))
        self._workers = {worker for worker in self._workers if not worker.done()}
        while len(self._workers) < _BATCHES_IN_FLIGHT:
            self._workers.add(asyncio.create_task(self._work()))
        return await asyncio.gather(*promised)

    async def close(self) -> None:
        """Waits for the batches that are being scored."""
        await asyncio.gather(*self._workers)
        self._threads.shutdown()

    async def _work(self) -> None:
        while batch := self._next_batch():
            values = [example.value for example, _ in batch]
            answers = await asyncio.get_running_loop().run_in_executor(self._threads, self._score, values)
            for (_, promise), answer in zip(batch, answers, strict=True):
                if not promise.cancelled():
                    promise.set_result(answer)

    def _next_batch(self) -> list[tuple[Example, asyncio.Future[Answer]]]:
        batch, filled = [], 0.0
        while self._waiting and filled + self._waiting[0][0].share <= 1:
            example, promise = self._waiting.popleft()
            if not promise.cancelled():
                batch.append((example, promise))
                filled += example.share
        return batch
