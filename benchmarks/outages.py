"""Studies over C-STORE and HL7 while the service, its senders, the PACS and the RIS are each killed."""

import hashlib
import json
import random
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread, uid

from benchmarks import calls
from benchmarks.bench import Bench
from benchmarks.cstore import SENDER, StoreRequest
from benchmarks.load import HOST, send
from benchmarks.peers import ris
from benchmarks.report import Row, Rows, check
from benchmarks.servers import free_port, running, wait_until
from tests import films, hospital, inetd

_STUDIES = 200
_KILLS = 10
_SENDERS = 2
_RESULT_CLASSES = (uid.Comprehensive3DSRStorage, uid.SecondaryCaptureImageStorage)


@dataclass(frozen=True)
class _Case:
    """One study. Its number decides what the hospital's systems send about it."""

    number: int

    @property
    def patient(self) -> str:
        return f"P-{self.number}"

    @property
    def accession(self) -> str:
        return f"A-{self.number}"

    @property
    def is_stat_from_the_start(self) -> bool:
        return self.number % 4 == 0

    @property
    def is_raised_later(self) -> bool:
        return self.number % 4 == 1

    @property
    def is_stat(self) -> bool:
        return self.is_stat_from_the_start or self.is_raised_later

    @property
    def is_reported(self) -> bool:
        return self.number % 4 == 2

    @property
    def loses_its_sender(self) -> bool:
        return self.number % 10 == 3


class _Site:
    """The service and the two systems that take its results. Each can be killed and started again."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.dicom_port = free_port()
        self.hl7_port = free_port()
        self.pacs_folder = folder / "pacs"
        self.ris_file = folder / "ris"
        self.pacs_folder.mkdir()
        pacs_port = free_port()
        ris_port = free_port()
        variables = {
            "DATA_DIR": folder / "data",
            "DICOM_PORT": self.dicom_port,
            "DICOM_SENDERS": f"{SENDER}@{HOST}",
            "HL7_PORT": self.hl7_port,
            "PACS_URL": f"dicom://PACS@{HOST}:{pacs_port}",
            "HL7_URL": f"mllp://{HOST}:{ris_port}",
        }
        storescp = [
            _dcmtk("storescp"),
            "--inetd",
            "--unique-filenames",
            "--output-directory",
            self.pacs_folder,
        ]
        self._starters: dict[str, Callable[[], Any]] = {
            "PACS": lambda: running(inetd.command(pacs_port, *storescp), pacs_port),
            "RIS": lambda: running(ris.command(self.ris_file, ris_port), ris_port),
            "service": lambda: bench.service(**variables),
        }
        self._stacks = {name: ExitStack() for name in self._starters}
        self._started: dict[str, Any] = {}

    def start(self, *names: str) -> None:
        for name in names:
            self._started[name] = self._stacks[name].enter_context(self._starters[name]())

    def kill(self, *names: str) -> None:
        for name in names:
            self._stacks[name].close()

    def get(self, path: str) -> Any:
        return json.loads(send(self._started["service"].port, calls.get(path)).body)


def measure(bench: Bench) -> Rows:
    """Yield the table's rows."""
    cases = [_Case(number) for number in range(max(12, bench.count(_STUDIES)))]
    kills = max(2, bench.count(_KILLS))
    with tempfile.TemporaryDirectory() as work, ExitStack() as stack:
        site = _Site(bench, Path(work))
        stack.callback(site.kill, "service", "PACS", "RIS")
        site.start("PACS", "RIS", "service")
        most_waiting = _send_through_failures(site, cases, kills)
        wait_until(lambda: not site.get("/v1/deliveries")["total"], "Results are still waiting.")
        yield (
            f"{len(cases)} studies, and {kills} kills",
            f"up to {most_waiting} results waiting at a kill",
            "",
        )
        yield from _check_worklist(site, cases)
        yield from _check_pacs(site, cases)
        yield from _check_ris(site, cases)


def _send_through_failures(site: _Site, cases: list[_Case], kills: int) -> int:
    """Send every case while one thing after another fails. Return the most results that waited at a kill."""
    rng = random.Random(0)
    total = len(cases)
    # The PACS and the RIS are down for a third of the run each, and the two outages overlap.
    plan = [(count, "restart", "service") for count in rng.sample(range(1, total - 2), kills)]
    plan += [(total // 6, "kill", "PACS"), (total // 2, "start", "PACS")]
    plan += [(total // 3, "kill", "RIS"), (2 * total // 3, "start", "RIS")]
    done: list[_Case] = []
    given_up = threading.Event()
    waiting = [0]

    def send_cases(share: list[_Case]) -> None:
        for case in share:
            _send_case(site, case, given_up)
            done.append(case)

    with ThreadPoolExecutor(_SENDERS) as pool, ExitStack() as stack:
        stack.callback(given_up.set)
        senders = [pool.submit(send_cases, cases[first::_SENDERS]) for first in range(_SENDERS)]
        for count, action, name in sorted(plan):
            wait_until(lambda count=count: len(done) >= count, "The senders are stuck.")  # type: ignore[misc]
            if action == "restart":
                waiting.append(site.get("/v1/deliveries")["total"])
                time.sleep(rng.uniform(0, 0.05))
            if action != "start":
                site.kill(name)
            if action != "kill":
                site.start(name)
        for sender in senders:
            sender.result()
    return max(waiting)


def _send_case(site: _Site, case: _Case, given_up: threading.Event) -> None:
    """Send as a hospital's systems do: each message again until it is acknowledged, and then never more."""

    def until_taken(attempt: Callable[[], object]) -> None:
        def is_taken() -> bool:
            with suppress(OSError):
                return given_up.is_set() or bool(attempt())
            return False

        wait_until(is_taken, f"A message about study {case.number} was never acknowledged.")

    def send_hl7(text: str) -> None:
        until_taken(lambda: hospital.is_accepted(site.hl7_port, text))

    order = hospital.order(case.patient, case.accession, "S" if case.is_stat_from_the_start else "R")
    tags = {
        "PatientID": case.patient,
        "AccessionNumber": case.accession,
        "StudyDate": time.strftime("%Y%m%d"),
    }
    film = StoreRequest(films.dicom(**tags))
    if case.loses_its_sender:
        with suppress(OSError), socket.create_connection((HOST, site.hl7_port)) as connection:
            connection.sendall(b"\x0b" + order.encode()[:-20])
            film.break_off(site.dicom_port)
    send_hl7(order)
    until_taken(lambda: film.send(site.dicom_port))
    if case.is_raised_later:
        send_hl7(hospital.order(case.patient, case.accession, "S", control="XO"))
    if case.is_reported:
        send_hl7(hospital.report(case.patient, case.accession))


def _check_worklist(site: _Site, cases: list[_Case]) -> Rows:
    found = defaultdict(list)
    for status in ("unread", "read"):
        for study in site.get(f"/v1/worklist?limit=1000&status={status}")["studies"]:
            found[study["accession_number"]].append((study["requested_priority"] == "STAT", status == "read"))
    right = sum(found[case.accession] == [(case.is_stat, case.is_reported)] for case in cases)
    target = "Listed once, with the order's priority, and read if it has a final report"
    yield check(target, f"{right} of {len(cases)}", right == len(cases) == len(found))


def _check_pacs(site: _Site, cases: list[_Case]) -> Rows:
    uids = defaultdict(set)
    contents = defaultdict(list)
    for file in site.pacs_folder.iterdir():
        if instance := _read_if_whole(file):
            uids[instance.AccessionNumber, instance.SOPClassUID].add(instance.SOPInstanceUID)
            contents[instance.SOPInstanceUID].append(hashlib.sha256(file.read_bytes()).digest())
    right = sum(
        all(_is_once(case, uids[case.accession, sop_class]) for sop_class in _RESULT_CLASSES)
        for case in cases
    )
    target = "One report and one overlay in the PACS, and at most one replacement if the order was raised"
    yield check(target, f"{right} of {len(cases)}", right == len(cases))
    yield _check_repeats("An object that the PACS got again is the same bytes", list(contents.values()))


def _read_if_whole(file: Path) -> Dataset | None:
    """Read a file, unless the PACS was killed while it wrote it and so never acknowledged it."""
    is_whole = subprocess.run([_dcmtk("dcmdump"), "--load-short", file], capture_output=True).returncode == 0
    return dcmread(file) if is_whole else None


def _check_ris(site: _Site, cases: list[_Case]) -> Rows:
    by_study = defaultdict(list)
    texts = defaultdict(list)
    for result in ris.results_in(site.ris_file):
        by_study[result.accession_number].append(result)
        texts[result.control_id].append(result.text)

    def is_right(case: _Case) -> bool:
        results = by_study[case.accession]
        is_once = _is_once(case, {result.control_id for result in results})
        return is_once and (results[-1].priority == "S" or not case.is_stat)

    right = sum(map(is_right, cases))
    target = "One ORU in the RIS, and at most one correction; the last says stat if the order does"
    yield check(target, f"{right} of {len(cases)}", right == len(cases))
    yield _check_repeats("An ORU that the RIS got again is the same message", list(texts.values()))


def _is_once(case: _Case, identifiers: set[str]) -> bool:
    return 1 <= len(identifiers) <= 1 + case.is_raised_later


def _check_repeats(target: str, copies: Sequence[Sequence[object]]) -> Row:
    """A kill between sending and hearing the answer has to send again, under the same identifier."""
    repeated = [of_one for of_one in copies if len(of_one) > 1]
    differing = sum(len(set(of_one)) > 1 for of_one in repeated)
    return check(target, f"{len(repeated)} sent again, {differing} changed", not differing)


def _dcmtk(program: str) -> str:
    """Find a program of DCMTK's by its neighbour, since pynetdicom installs some under the same names."""
    neighbour = shutil.which("dcmsend")
    if neighbour is None:
        raise SystemExit("This table needs DCMTK (Debian: dcmtk).")
    return str(Path(neighbour).with_name(program))
