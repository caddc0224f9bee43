"""Dynamic batches for a GPU: what arrived during one run makes up the next, so a lone film never waits."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging import Grey

Arrays = Sequence[NDArray[np.float32]]

BATCH_SIZES = (1, 4, 16)
"""Batches are padded to one of these, since cuDNN tunes itself anew for each shape that it meets."""


class Batcher:
    """Runs `graph` on a thread of its own, to which ONNX Runtime ties its CUDA handles.

    Making one warms up every batch size, and raises whatever `graph` raises.
    """

    def __init__(self, graph: Callable[[Grey], Arrays], *, input_size: int) -> None:
        self._graph = graph
        self._batch = np.zeros((BATCH_SIZES[-1], input_size, input_size), np.uint8)
        self._waiting: SimpleQueue[tuple[Grey, Future[Arrays]]] = SimpleQueue()
        warm: Future[None] = Future()
        threading.Thread(target=self._serve, args=(warm,), name="batcher", daemon=True).start()
        warm.result()

    def run(self, film: Grey) -> Arrays:
        """The film's row of each output."""
        answer: Future[Arrays] = Future()
        self._waiting.put((film, answer))
        return answer.result()

    def _serve(self, warm: Future[None]) -> None:
        try:
            for size in BATCH_SIZES:
                self._graph(self._batch[:size])
        except Exception as error:
            warm.set_exception(error)
            return
        warm.set_result(None)
        while True:
            jobs = [self._waiting.get()]
            while len(jobs) < BATCH_SIZES[-1] and not self._waiting.empty():
                jobs.append(self._waiting.get())
            self._answer(*zip(*jobs, strict=True))

    def _answer(self, films: Sequence[Grey], answers: Sequence[Future[Arrays]]) -> None:
        try:
            np.stack(films, out=self._batch[: len(films)])
            outputs = self._graph(self._batch[: min(size for size in BATCH_SIZES if size >= len(films))])
        except Exception as error:
            for answer in answers:
                answer.set_exception(error)
        else:
            for row, answer in enumerate(answers):
                answer.set_result([output[row] for output in outputs])
