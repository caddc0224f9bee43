"""The service against its peers and its targets."""

import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks import calls
from benchmarks.bench import CLIENTS, Bench
from benchmarks.peers import NETWORKS, USUAL_NETWORK, USUAL_SIZE
from benchmarks.peers.starting import on_batching_servers, on_usual_stacks
from benchmarks.report import Row, Rows, films_a_second, milliseconds, verdict
from cxr_triage.cores import usable_cores
from cxr_triage.imaging import Grey
from cxr_triage.inference.manifest import Manifest
from cxr_triage.inference.session import load_graph
from cxr_triage.triage.preprocessing import preprocess

HEADING = ("Measure", "cxr-triage", "Peer, at its best setting", "Ratio", "Target", "Verdict")

_BARE_SECONDS = 2


class _Speed(NamedTuple):
    rate: float
    latencies: dict[str, float]
    """The seconds that a lone large film takes, by its transfer syntax."""


def measure(bench: Bench) -> Rows:
    """Yield the table's rows."""
    yield from _with_overlay(bench)
    yield from _without_overlay(bench)
    yield from _at_rest(bench)


def bare_rates(bench: Bench) -> dict[str, float]:
    """Time the default graph with nothing around it, which is the most that any server could get from it.

    Return the films a second for each way to keep all the cores, or the GPU, busy.
    """
    cores = usable_cores()
    film = preprocess(bench.films.pixels[0], bench.bundle.manifest.input_size)
    on_cpu = [(cores, 1, 1), (cores, 1, CLIENTS), (1, cores, 1), (1, cores, CLIENTS)]
    rates = {}
    for callers, threads, batch in on_cpu if bench.device == "cpu" else [(2, 1, CLIENTS)]:
        setting = f"{callers} × {threads} threads, batches of {batch}"
        rates[setting] = _bare_rate(bench, np.stack([film] * batch), callers=callers, threads=threads)
    return rates


def _bare_rate(bench: Bench, films: Grey, *, callers: int, threads: int) -> float:
    session = load_graph(bench.bundle, bench.device, threads=threads)

    def call_for(seconds: float) -> float:
        count = 0
        start = time.perf_counter()
        while (spent := time.perf_counter() - start) < seconds or not count:
            session.run(None, {"films": films})
            count += len(films)
        return count / spent

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call_for, [bench.scale * _BARE_SECONDS / 5] * callers))  # A warm-up.
        return sum(pool.map(call_for, [bench.scale * _BARE_SECONDS] * callers))


def networks_to_compare(model: Manifest) -> list[tuple[str, int]]:
    """Return the usual network and size, which the targets are for, and then those nearest to the model's.

    The second pair shows how much of each ratio comes from a smaller network or input alone.
    """
    own = model.architecture.partition(".")[0]
    nearest = own if own in NETWORKS else USUAL_NETWORK
    return list(dict.fromkeys([(USUAL_NETWORK, USUAL_SIZE), (nearest, model.input_size)]))


def _with_overlay(bench: Bench) -> Rows:
    small = bench.small_forms(calls.WITH_OVERLAY)
    large = {name: calls.form(calls.WITH_OVERLAY, dicom) for name, dicom in bench.films.large_dicoms.items()}

    def speed_of(ports: list[int]) -> _Speed:
        # A lone request is timed only where one process has all the cores, which is where it is quickest.
        lone = large if len(ports) == 1 else {}
        latencies = {name: bench.latency(ports[0], request) for name, request in lone.items()}
        return _Speed(bench.throughput(ports, small).rate, latencies)

    with bench.service() as server:
        ours = speed_of([server.port])
    for network, size in networks_to_compare(bench.bundle.manifest):
        peers = on_usual_stacks(bench.device, network, size, speed_of)
        peer = f"usual stack, {network} at {size} px"
        rates = {setting: speed.rate for setting, speed in peers.items()}
        has_target = (network, size) == (USUAL_NETWORK, USUAL_SIZE)
        yield _rate_row(
            "Throughput with overlay", ours.rate, peer, rates, at_least=15 if has_target else None
        )
        for name, latency in ours.latencies.items():
            theirs = {setting: speed.latencies[name] for setting, speed in peers.items() if speed.latencies}
            title = f"Latency with overlay, large DICOM, {name}"
            yield _latency_row(title, latency, peer, theirs, at_most=0.25 if has_target else None)


def _without_overlay(bench: Bench) -> Rows:
    small = bench.small_forms(calls.PREDICT)

    def rate_of(ports: list[int]) -> float:
        return bench.throughput(ports, small).rate

    with bench.service() as server:
        ours = rate_of([server.port])
    title = "Throughput without overlay"
    yield _rate_row(title, ours, "bare session", bare_rates(bench), at_least=0.7)
    rates = on_batching_servers(bench.device, rate_of)
    yield _rate_row(title, ours, f"LitServe at {USUAL_SIZE} px", rates, at_least=2)


def _at_rest(bench: Bench) -> Rows:
    samples = []
    for _ in range(bench.count(3)):
        with bench.service() as server:
            samples.append((server.seconds_to_ready, server.memory()))
    seconds, memory = map(statistics.median, zip(*samples, strict=True))
    for title, result, target, met in (
        ("Start to ready", f"{seconds:.2f} s", "at most 2 s", seconds <= 2),
        ("Memory at rest", f"{memory:.0f} MiB", "at most 400 MiB", memory <= 400),
    ):
        judged = (target, verdict(met)) if bench.device == "cpu" else ("", "")  # The targets are for a CPU.
        yield title, result, "", "", *judged


def _rate_row(
    title: str, ours: float, peer: str, rates: Mapping[str, float], *, at_least: float | None
) -> Row:
    theirs, setting = max((rate, setting) for setting, rate in rates.items())
    judged = (f"at least {at_least}×", verdict(ours >= at_least * theirs)) if at_least else ("", "")
    best = f"{films_a_second(theirs)}: {peer}, {setting}"
    return title, films_a_second(ours), best, f"{ours / theirs:.2f}×", *judged


def _latency_row(
    title: str, ours: float, peer: str, latencies: Mapping[str, float], *, at_most: float | None
) -> Row:
    theirs, setting = min((latency, setting) for setting, latency in latencies.items())
    judged = (f"at most {at_most}×", verdict(ours <= at_most * theirs)) if at_most else ("", "")
    best = f"{milliseconds(theirs)}: {peer}, {setting}"
    return title, milliseconds(ours), best, f"{ours / theirs:.2f}×", *judged
