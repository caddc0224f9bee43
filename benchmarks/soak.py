"""Many requests of every kind, good and bad, watching for growth."""

import random
import socket
import statistics
import time
from collections.abc import Callable, Iterator

from benchmarks import calls
from benchmarks.bench import CLIENTS, Bench
from benchmarks.load import HOST, Call, Response, drive
from benchmarks.report import Rows, check
from benchmarks.servers import Server

_REQUESTS = 20_000
_SAMPLES = 200
_REST_SECONDS = 3


def measure(bench: Bench) -> Rows:
    """Yield the table's rows. Any answer but the expected one, such as a 500, ends the run."""
    total = bench.count(_REQUESTS)
    memory = []
    with bench.service() as server:
        makers, shares = zip(*_mix(bench, server), strict=True)

        def requests() -> Iterator[Call]:
            for number, make in enumerate(random.Random(0).choices(makers, shares, k=total)):
                if number % max(1, total // _SAMPLES) == 0:
                    memory.append(server.memory())
                yield make()

        drive([server.port], [make() for make in makers] * 2, clients=CLIENTS)  # Opens all that stays open.
        processes = server.processes()
        files_before = _files_at_rest(server)
        tally = drive([server.port], requests(), clients=CLIENTS)
        files_after = _files_at_rest(server)
        restarted = server.processes() != processes

    quarter = max(1, len(memory) // 4)
    second = statistics.median(memory[quarter : 2 * quarter])
    last = statistics.median(memory[-quarter:])
    answered = len(tally.latencies)
    yield check(
        "Answered as expected, so no 500", f"{answered:,} in {tally.seconds:.0f} s", answered == total
    )
    growth = f"{second:.0f} MiB, then {last:.0f} MiB; peak {max(memory):.0f} MiB"
    yield check("Memory in the second and last quarters, within 5%", growth, last <= 1.05 * second)
    # The database's pool may open more connections, up to its size.
    files = f"{files_before}, then {files_after}"
    yield check("Open files before and after, within 20", files, files_after <= files_before + 20)
    yield check("The serving process", "restarted" if restarted else "never restarted", not restarted)


def _mix(bench: Bench, server: Server) -> list[tuple[Callable[[], Call], float]]:
    """Return a maker for each kind of request, with its share in per cent."""
    films = bench.films
    port = server.port
    rng = random.Random(1)
    png = films.small_pngs[0]
    dicom = films.medium_dicom

    def one_of(*choices: Call) -> Callable[[], Call]:
        return lambda: rng.choice(choices)

    def assessed(*requests: bytes) -> Callable[[], Call]:
        return one_of(*(calls.as_when_alone(port, request) for request in requests))

    def vanish() -> Call:
        with socket.create_connection((HOST, port)) as connection:
            connection.sendall(calls.form(calls.PREDICT, png)[:-1000])
        return calls.expect(200, calls.get("/healthz"))

    choices = ["task=binary", *(f"model={name}" for name in bench.bundles)]
    large = [*films.large_dicoms.values(), films.large_png]
    refusals = [
        calls.expect(400, calls.raw(calls.PREDICT, b"")),
        calls.expect(400, calls.raw(calls.PREDICT, png[: len(png) // 2])),
        calls.expect(400, calls.form(calls.PREDICT, dicom[: len(dicom) // 2])),
        calls.expect(400, calls.raw(f"{calls.PREDICT}?model=none", b"")),
        calls.expect(401, calls.get("/v1/worklist").replace(calls.KEY.encode(), b"wrong")),
        calls.expect(404, calls.get("/nothing")),
        calls.expect(415, calls.form(calls.PREDICT, b"no picture " * 100)),
    ]
    reads = [calls.expect(200, calls.get(p)) for p in ("/readyz", "/metrics", "/v1/models", "/v1/worklist")]
    return [
        (assessed(*bench.small_forms(calls.PREDICT)), 20),
        (assessed(*bench.small_forms(calls.WITH_OVERLAY)), 12),
        (assessed(calls.raw(calls.PREDICT, dicom)), 8),
        (assessed(*(calls.raw(f"{calls.PREDICT}?{choice}", png) for choice in choices)), 3),
        (one_of(Call(calls.raw("/v1/overlay", png), _is_jpeg)), 3),
        (one_of(calls.expect(200, calls.raw(f"{calls.PREDICT}?dicom=true", dicom))), 0.5),
        (assessed(*(calls.raw(calls.WITH_OVERLAY, content) for content in large)), 0.5),
        (lambda: calls.store([films.as_new_study(dicom)]), 5),
        (one_of(calls.expect(422, calls.raw(calls.PREDICT, films.noise_png))), 2),
        (one_of(*refusals), 22),
        (one_of(*reads), 20),
        (vanish, 4),
    ]


def _is_jpeg(response: Response) -> bool:
    return (
        response.status == 200
        and response.body.startswith(b"\xff\xd8")
        and response.body.endswith(b"\xff\xd9")
    )


def _files_at_rest(server: Server) -> int:
    time.sleep(_REST_SECONDS)
    return server.open_files()
