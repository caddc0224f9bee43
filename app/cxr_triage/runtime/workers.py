"""The threads that work on films, the bounds on what may wait for them, and the memory that films take."""

import asyncio
import contextvars
import ctypes
import platform
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from cxr_triage.cores import usable_cores
from cxr_triage.errors import OverloadedError
from cxr_triage.metrics import BUFFERED, QUEUE, STAGE_SECONDS
from cxr_triage.settings import MIB, Settings

# Free memory goes back to the system this long after uploads last held this much.
_QUIET_SECONDS = 2
_BURST_BYTES = 4 * MIB

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def count_workers(settings: Settings, *, on_gpu: bool) -> int:
    """Return one worker a core, or two with a GPU, so that some decode while the others wait in a batch."""
    return settings.workers or usable_cores() * (2 if on_gpu else 1)


def share_one_heap() -> None:
    """Make glibc keep one heap for all threads. Call this before any thread starts.

    A thread's own heap would keep the memory that a large film took, even when it is trimmed.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


class WorkerPool:
    """A thread pool with a bounded queue and a budget for uploaded bytes. Any thread may call it.

    Its work must never wait for the database or the network, or an outage there would stop every film.
    """

    def __init__(self, count: int, *, max_queue: int, max_bytes: int) -> None:
        self.count = count
        self._max_jobs = count + max_queue
        self._max_bytes = max_bytes
        self._jobs = 0
        self._bytes = 0
        self._peak_bytes = 0
        self._lock = threading.Lock()
        self._trim: threading.Timer | None = None
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="film")
        QUEUE.set_function(lambda: max(self._jobs - count, 0))
        BUFFERED.set_function(lambda: self._bytes)

    @property
    def short_of_memory(self) -> bool:
        """Whether uploads hold over half of the budget."""
        return self._bytes > self._max_bytes / 2

    @property
    def is_busy(self) -> bool:
        """Whether every worker has a film, so that optional work should wait."""
        return self._jobs >= self.count

    def admit(self) -> None:
        """Raise `OverloadedError` if the queue is full. Nothing is reserved, so no slow upload blocks it."""
        if self._jobs >= self._max_jobs:
            raise _overloaded()

    def hold(self, size: int) -> None:
        """Count bytes that have just arrived, or raise `OverloadedError` if there is no room for them."""
        with self._lock:
            if self._bytes + size > self._max_bytes:
                raise _overloaded()
            self._bytes += size
            self._peak_bytes = max(self._peak_bytes, self._bytes)

    def release(self, size: int) -> None:
        """Stop counting bytes that were held."""
        with self._lock:
            self._bytes -= size
            if not self._bytes and self._peak_bytes > _BURST_BYTES:
                self._peak_bytes = 0
                self._trim_heap_when_quiet()

    def call[T](self, work: Callable[[], T]) -> T:
        """Run `work` on a worker and block until it is done, or raise `OverloadedError` at once.

        This is for listeners, which have threads of their own and `hold` their bytes themselves.
        """
        with self._lock:
            self.admit()
            self._jobs += 1
        try:
            return self._submit(work).result()
        finally:
            self._finish_job()

    async def run[T](self, work: Callable[[], T], *, holding: int) -> T:
        """Run `work` on a worker, in order of arrival. It keeps `holding` uploaded bytes in memory.

        The caller has been through `admit` and `hold` already, so nothing is refused here.
        """
        with self._lock:
            self._jobs += 1
            self._bytes += holding
        try:
            return await asyncio.wrap_future(self._submit(work))
        finally:
            self._finish_job()
            self.release(holding)

    def close(self) -> None:
        """Finish the work that has begun, and drop the rest."""
        self._threads.shutdown(cancel_futures=True)

    def _submit[T](self, work: Callable[[], T]) -> Future[T]:
        queued = time.perf_counter()

        def job() -> T:
            STAGE_SECONDS.labels("queue").observe(time.perf_counter() - queued)
            return work()

        return self._threads.submit(contextvars.copy_context().run, job)  # The logs keep the request's id.

    def _finish_job(self) -> None:
        with self._lock:
            self._jobs -= 1

    def _trim_heap_when_quiet(self) -> None:
        if self._trim:
            self._trim.cancel()
        if _GLIBC:
            self._trim = threading.Timer(_QUIET_SECONDS, _GLIBC.malloc_trim, [0])
            self._trim.daemon = True
            self._trim.start()


def _overloaded() -> OverloadedError:
    return OverloadedError("overloaded", "The service is at capacity. Try again shortly.")
