"""Dynamic batches for a GPU: what arrived during one run makes up the next, so a lone film never waits."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np
from numpy.typing import NDArray

from cxr_triage.errors import DeviceError
from cxr_triage.imaging import Grey

type Arrays = Sequence[NDArray[np.float32]]
type Graph = Callable[[Grey], Arrays]
"""A loaded graph, which takes a batch of films and gives each output with one row a film."""

BATCH_SIZES = (1, 4, 16)
"""A batch is padded to one of these sizes, and each size has a loaded graph of its own.

ONNX Runtime's cuDNN convolution plans again whenever a graph's input changes shape (onnxruntime issue 23006).
"""

PROBE_SECONDS = 5.0
"""An idle GPU is tried this often, so that its failure or recovery shows without any film."""
HUNG_SECONDS = 30.0
"""A GPU that has not answered for this long has failed."""

log = logging.getLogger(__name__)


class Batcher:
    """Runs films in batches on a thread of its own, to which ONNX Runtime ties its CUDA handles.

    Making one loads and warms up a graph for each batch size, and raises whatever that raises.
    """

    def __init__(self, load_graph: Callable[[], Graph], *, input_size: int) -> None:
        self._graphs = {size: load_graph() for size in BATCH_SIZES}
        self._batch = np.zeros((BATCH_SIZES[-1], input_size, input_size), np.uint8)
        self._waiting: SimpleQueue[tuple[Grey, Future[Arrays]]] = SimpleQueue()
        self._failed = False
        self._running_since: float | None = None
        warm: Future[None] = Future()
        threading.Thread(target=self._serve, args=(warm,), name="batcher", daemon=True).start()
        warm.result()

    @property
    def is_working(self) -> bool:
        """Whether the last run succeeded, and the one in progress is not hung."""
        return not (self._failed or self._is_hung())

    def run(self, film: Grey) -> Arrays:
        """Return the film's row of each output, or raise `DeviceError`."""
        if not self._is_hung():
            answer: Future[Arrays] = Future()
            self._waiting.put((film, answer))
            with suppress(TimeoutError):
                return answer.result(HUNG_SECONDS)
        raise _device_failed()

    def _is_hung(self) -> bool:
        since = self._running_since
        return since is not None and time.monotonic() - since >= HUNG_SECONDS

    def _serve(self, warm: Future[None]) -> None:
        try:
            for size, graph in self._graphs.items():
                graph(self._batch[:size])
        except Exception as error:
            warm.set_exception(error)
            return
        warm.set_result(None)
        while True:
            jobs = self._take_jobs()
            outputs = self._run_batch([film for film, _ in jobs])
            for row, (_, answer) in enumerate(jobs):
                if outputs is None:
                    answer.set_exception(_device_failed())
                else:
                    answer.set_result([output[row] for output in outputs])

    def _take_jobs(self) -> list[tuple[Grey, Future[Arrays]]]:
        """Return all that wait, up to the largest batch, or none if it is time for a probe."""
        jobs = []
        with suppress(Empty):
            jobs.append(self._waiting.get(timeout=PROBE_SECONDS))
            while len(jobs) < BATCH_SIZES[-1]:
                jobs.append(self._waiting.get_nowait())
        return jobs

    def _run_batch(self, films: Sequence[Grey]) -> Arrays | None:
        size = min(size for size in BATCH_SIZES if size >= len(films))
        self._running_since = time.monotonic()
        try:
            for row, film in enumerate(films):
                self._batch[row] = film
            outputs = self._graphs[size](self._batch[:size])
        except Exception as error:
            if not self._failed:  # ONNX Runtime sees only pixels, so its words are safe to log.
                log.error("The GPU has failed: %s", summarise(error))
            outputs = None
        self._failed = outputs is None
        self._running_since = None
        return outputs


def summarise(error: Exception) -> str:
    """Return the start of one of ONNX Runtime's long messages, on one line."""
    return " ".join(str(error).split())[:300].rstrip(".")


def _device_failed() -> DeviceError:
    return DeviceError("device_failed", "The GPU has stopped working. The service's log says why.")
