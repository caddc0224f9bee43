"""The threads that do film work off the event loop, and the bounds on what may wait for them."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cxr_triage.api.problems import RequestError
from cxr_triage.metrics import BUFFERED, QUEUE, STAGE_SECONDS
from cxr_triage.runtime.heap import return_free_memory
from cxr_triage.settings import MIB

T = TypeVar("T")

_BURST_BYTES, _QUIET_SECONDS = 4 * MIB, 2
"""Free memory goes back to the system this long after uploads last held this much."""


class Workers:
    """To be called from the event loop only, which is why its counts need no lock."""

    def __init__(self, count: int, *, max_queue: int, max_bytes: int) -> None:
        self.count = count
        self._max_queue, self._max_bytes = max_queue, max_bytes
        self._jobs = self._bytes = self._peak_bytes = 0
        self._turn = asyncio.Lock()
        self._trim: asyncio.TimerHandle | None = None
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="film")
        QUEUE.set_function(lambda: max(self._jobs - count, 0))
        BUFFERED.set_function(lambda: self._bytes)

    @property
    def short_of_memory(self) -> bool:
        return self._bytes > self._max_bytes / 2

    def admit(self) -> None:
        """Refuse the request if the queue is full. This reserves nothing, so a slow upload takes no place."""
        if self._jobs >= self.count + self._max_queue:
            raise _overloaded()

    def hold(self, size: int) -> None:
        """Count bytes that have just arrived, or refuse the request if there is no room for them."""
        if self._bytes + size > self._max_bytes:
            raise _overloaded()
        self._bytes += size
        self._peak_bytes = max(self._peak_bytes, self._bytes)

    def release(self, size: int) -> None:
        self._bytes -= size
        if not self._bytes and self._peak_bytes > _BURST_BYTES:
            self._peak_bytes = 0
            loop = asyncio.get_running_loop()
            if self._trim:
                self._trim.cancel()
            self._trim = loop.call_later(_QUIET_SECONDS, loop.run_in_executor, None, return_free_memory)

    async def take_turn(self) -> None:
        """Large uploads go on one at a time, so that a round of the event loop stays short for the rest."""
        async with self._turn:
            await asyncio.sleep(0)

    async def run(self, work: Callable[[], T], *, holding: int) -> T:
        """Wait for a thread, in order of arrival. `work` keeps `holding` uploaded bytes in memory."""
        queued = time.perf_counter()

        def job() -> T:
            STAGE_SECONDS.labels("queue").observe(time.perf_counter() - queued)
            return work()

        self._jobs += 1
        self._bytes += holding
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, contextvars.copy_context().run, job)
        finally:
            self._jobs -= 1
            self.release(holding)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _overloaded() -> RequestError:
    message = "The service is at capacity. Try again shortly."
    return RequestError(503, "overloaded", message, headers=[("Retry-After", "1")])
