"""The processes under test: started on loopback, measured, and always stopped."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import calls
from benchmarks.load import HOST, PATIENCE, send
from cxr_triage.settings import MIB, PREFIX

ROOT = Path(__file__).parents[1]
CXR_TRIAGE = [sys.executable, "-m", "cxr_triage.cli"]


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process
    seconds_to_ready: float

    def memory(self) -> float:
        """Resident MiB, summed over its processes."""
        return float(sum(process.memory_info().rss for process in self.processes()) / MIB)

    def open_files(self) -> int:
        return sum(process.num_fds() for process in self.processes())

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Without the user's own settings, so that no result reaches a real PACS or database."""
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    # Bytecode is kept, as it is in a package that pip has installed.
    return {**inherited, "ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "", **variables}


def run(command: Sequence[str | Path], variables: Mapping[str, str]) -> str:
    """What a command that has to succeed printed."""
    done = subprocess.run(command, cwd=ROOT, env=environment(variables), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


@contextmanager
def launch(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[Server]:
    """`command` is given `--port`, and is ready once `/readyz` says so."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=ROOT,
            env=environment(variables),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            while not _is_ready(port):
                if process.poll() is not None or time.perf_counter() > start + PATIENCE:
                    raise SystemExit(f"{' '.join(command)} did not start.")
                time.sleep(0.02)
            yield Server(port, psutil.Process(process.pid), time.perf_counter() - start)
        except SystemExit as failure:
            time.sleep(0.5)  # A server logs an error after it has answered.
            log.seek(0)
            raise SystemExit(f"{failure}\nThe server's log ends:\n{log.read()[-2000:]}") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def service(variables: Mapping[str, str]) -> Iterator[Server]:
    """This service with its default settings, a key and an empty worklist."""
    with tempfile.TemporaryDirectory() as data:
        own = {f"{PREFIX}DATA_DIR": data, f"{PREFIX}API_KEYS": calls.KEY}
        with launch([*CXR_TRIAGE, "serve"], {**variables, **own}) as server:
            yield server


def _is_ready(port: int) -> bool:
    try:
        return send(port, calls.get("/readyz")).status == 200
    except OSError:
        return False
