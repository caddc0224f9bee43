"""The default bundle's graph with nothing around it: the most that any server could get from it."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.bench import CLIENTS, Bench
from cxr_triage.cores import usable_cores
from cxr_triage.imaging import Grey, square
from cxr_triage.inference.session import load_graph

_SECONDS = 2


def bare_rates(bench: Bench) -> Iterator[tuple[str, float]]:
    """Films a second for each way to keep all the cores, or the GPU, busy."""
    cores = usable_cores()
    film = square(bench.films.pixels[0], bench.bundle.manifest.input_size)
    on_cpu = [(cores, 1, 1), (cores, 1, CLIENTS), (1, cores, 1), (1, cores, CLIENTS)]
    for callers, threads, batch in on_cpu if bench.device == "cpu" else [(2, 1, CLIENTS)]:
        rate = _rate(bench, np.stack([film] * batch), callers=callers, threads=threads)
        yield f"{callers} × {threads} threads, batches of {batch}", rate


def _rate(bench: Bench, films: Grey, *, callers: int, threads: int) -> float:
    session = load_graph(bench.bundle, bench.device, threads=threads)

    def call_for(seconds: float) -> float:
        count, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < seconds or not count:
            session.run(None, {"films": films})
            count += len(films)
        return count / spent

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call_for, [bench.scale * _SECONDS / 5] * callers))  # A warm-up.
        return sum(pool.map(call_for, [bench.scale * _SECONDS] * callers))
