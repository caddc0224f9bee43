"""Each way in that a film has."""

import json
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import calls
from benchmarks.bench import CLIENTS, Bench
from benchmarks.load import drive
from benchmarks.report import Row, Rows, films_a_second, milliseconds
from benchmarks.servers import CXR_TRIAGE, run
from cxr_triage import Assessor

HEADING = ("Way in", "Time", "Rate")


def measure(bench: Bench) -> Rows:
    """Yield the table's rows."""
    for way in (bodies, stow, python_api, predict, evaluate, loader):
        yield from way(bench)


def bodies(bench: Bench) -> Rows:
    """Time `/v1/predict` with the film in a form, and as the whole body."""
    films = bench.films
    encodings: dict[str, Callable[[str, bytes], bytes]] = {"Multipart": calls.form, "Raw body": calls.raw}
    lone = {"small PNG": films.small_pngs[0], "large DICOM": films.large_dicoms["uncompressed"]}
    with bench.service() as server:
        for name, encode in encodings.items():
            tally = bench.throughput([server.port], [encode(calls.PREDICT, png) for png in films.small_pngs])
            way = f"{name}, small PNG, {CLIENTS} clients"
            yield _row(way, tally.latency, films=tally.rate * tally.latency)
        for kind, content in (lone | {"large 16-bit PNG": films.large_png}).items():
            for name, encode in encodings.items():
                seconds = bench.latency(server.port, encode(calls.PREDICT, content))
                yield _row(f"{name}, {kind}, alone", seconds)


def stow(bench: Bench) -> Rows:
    """Time STOW-RS until its answer, which follows the commit."""
    films = bench.films
    medium = films.medium_dicom
    large = films.large_dicoms["uncompressed"]
    cases = [("512 px", medium, 1, 15), ("large", large, 1, 7), ("512 px", medium, bench.count(100), 3)]
    with bench.service() as server:
        drive([server.port], [calls.store([films.as_new_study(medium)])], clients=1)  # A warm-up.
        for size, dicom, count, repeats in cases:
            requests = [
                calls.store([films.as_new_study(dicom) for _ in range(count)])
                for _ in range(bench.count(repeats))
            ]
            seconds = drive([server.port], requests, clients=1).latency
            yield _row(f"STOW-RS, {count} instance{'s' * (count > 1)}, {size}", seconds, films=count)


def python_api(bench: Bench) -> Rows:
    """Time `cxr_triage.assess`: in a new program, and then on further films, as its `Assessor` does."""
    with tempfile.TemporaryDirectory() as work:
        [file] = bench.films.save(Path(work, "films"), 1).iterdir()
        program = "import sys, cxr_triage; cxr_triage.assess(sys.argv[1])"
        start = time.perf_counter()
        run([sys.executable, "-c", program, file], {})
        yield _row("`cxr_triage.assess`, small PNG, with Python's start", time.perf_counter() - start)
    assessor = Assessor(bench.models, device=bench.device)
    lone = {"small PNG": bench.films.small_pngs[0], "large DICOM": bench.films.large_dicoms["uncompressed"]}
    for kind, content in lone.items():
        times = timeit.repeat(partial(assessor.assess, content), number=1, repeat=1 + bench.count(50))
        yield _row(f"`cxr_triage.assess`, each further {kind}", statistics.median(times[1:]))


def predict(bench: Bench) -> Rows:
    """Time the `predict` command, with its start."""
    for count in (1, bench.count(2000)):
        with tempfile.TemporaryDirectory() as work:
            folder = bench.films.save(Path(work, "films"), count)
            seconds, printed = _time_command(bench, "predict", "--format", "json", folder)
        if sum("probabilities" in row for row in json.loads(printed)) != count:
            raise SystemExit("predict did not assess every film.")
        yield _row(f"`predict`, {count:,} small PNG", seconds, films=count)


def evaluate(bench: Bench) -> Rows:
    """Time the `evaluate` command, with its start."""
    labels = bench.bundle.manifest.labels
    each = bench.count(250)
    with tempfile.TemporaryDirectory() as work:
        data = Path(work, "films")
        out = Path(work, "evaluation")
        for label in labels:
            bench.films.save(data / "test" / label, each)
        seconds, _ = _time_command(bench, "evaluate", data, "--out", out)
        if not (out / "report.html").exists():
            raise SystemExit("evaluate wrote no report.")
    count = each * len(labels)
    yield _row(f"`evaluate`, {count:,} small PNG, with its report", seconds, films=count)


def loader(bench: Bench) -> Rows:
    """Time training's data loaders."""
    from benchmarks.loaders import time_loaders  # It loads PyTorch.

    for name, seconds, count in time_loaders(bench):
        yield _row(name, seconds, films=count)


def _time_command(bench: Bench, *arguments: str | Path) -> tuple[float, str]:
    start = time.perf_counter()
    printed = run([*CXR_TRIAGE, *arguments], bench.variables)
    return time.perf_counter() - start, printed


def _row(way: str, seconds: float, *, films: float = 1) -> Row:
    return way, milliseconds(seconds), films_a_second(films / seconds)
