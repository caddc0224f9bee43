"""How soon a film that comes by C-STORE is in the worklist, and its result at the RIS."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import calls
from benchmarks.bench import Bench
from benchmarks.cstore import SENDER, StoreRequest
from benchmarks.load import HOST, drive, send
from benchmarks.peers import ris
from benchmarks.report import Rows, check, median_and_longest, milliseconds
from benchmarks.servers import free_port, running, wait_until
from cxr_triage.ingest.dicom_upload import MAX_PDU_BYTES

_REPEATS = 15
_PDU_KIB = (MAX_PDU_BYTES // 1024, 128, 16)
"""The size that the service offers, the most that DCMTK sends, and a size that older senders keep to."""


def measure(bench: Bench) -> Rows:
    """Yield the table's rows."""
    yield from _against_stow(bench)
    yield from _to_the_ris(bench)


def _against_stow(bench: Bench) -> Rows:
    """Both ways answer after the commit, so their answers mark when the film is in the list."""
    film = bench.films.large_dicoms["uncompressed"]
    port = free_port()
    by_stow: list[float] = []
    by_cstore: dict[int, list[float]] = {kib: [] for kib in _PDU_KIB}
    with bench.service(DICOM_PORT=port, DICOM_SENDERS=f"{SENDER}@{HOST}") as server:
        # The ways take turns, so that a slow moment of the machine falls on all of them.
        for _ in range(1 + bench.count(_REPEATS)):
            request = calls.store([bench.films.as_new_study(film)])
            by_stow.append(drive([server.port], [request], clients=1).latency)
            for kib, times in by_cstore.items():
                times.append(StoreRequest(bench.films.as_new_study(film), pdu_bytes=kib * 1024).send(port))
        listed = json.loads(send(server.port, calls.get("/v1/worklist?limit=1000")).body)["studies"]
    if sum(study["cause"] is None for study in listed) != len(by_stow) * (1 + len(_PDU_KIB)):
        raise SystemExit("Not every film that was acknowledged is in the worklist with its assessment.")

    stow = statistics.median(by_stow[1:])  # The first round is a warm-up.
    for kib, times in by_cstore.items():
        cstore = statistics.median(times[1:])
        target = f"A large film by C-STORE, in PDUs of {kib} KiB, within 1.5× its STOW-RS time"
        result = f"{milliseconds(cstore)} against {milliseconds(stow)}: {cstore / stow:.2f}×"
        yield check(target, result, cstore <= 1.5 * stow)


def _to_the_ris(bench: Bench) -> Rows:
    film = bench.films.large_dicoms["uncompressed"]
    port = free_port()
    ris_port = free_port()
    variables = {
        "DICOM_PORT": port,
        "DICOM_SENDERS": f"{SENDER}@{HOST}",
        "HL7_URL": f"mllp://{HOST}:{ris_port}",
    }
    starts = []
    with tempfile.TemporaryDirectory() as work:
        file = Path(work, "results")
        with running(ris.command(file, ris_port), ris_port), bench.service(**variables):
            for _ in range(bench.count(_REPEATS)):
                request = StoreRequest(bench.films.as_new_study(film))
                starts.append(time.monotonic())
                request.send(port)
                wait_until(lambda: len(ris.results_in(file)) >= len(starts), "The ORU did not arrive.")
        delays = [result.at - start for result, start in zip(ris.results_in(file), starts, strict=True)]
    target = "From the start of that C-STORE until the RIS has the ORU, always within 1 s"
    yield check(target, median_and_longest(delays), max(delays) < 1)
