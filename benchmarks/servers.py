"""The processes under test: started on loopback, measured, and always stopped."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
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
    """A program that is ready on its port."""

    port: int
    process: psutil.Process
    seconds_to_ready: float

    def memory(self) -> float:
        """Return its resident MiB, summed over its processes."""
        return float(sum(process.memory_info().rss for process in self.processes()) / MIB)

    def open_files(self) -> int:
        """Return how many files and sockets its processes hold."""
        return sum(process.num_fds() for process in self.processes())

    def processes(self) -> list[psutil.Process]:
        """Return its process and all that this has started."""
        return [self.process, *self.process.children(recursive=True)]


def free_port() -> int:
    """Return a port that nothing listens on."""
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], object], failure: str) -> None:
    """Wait for `condition` to hold. If it does not in time, end the run with the words of `failure`."""
    deadline = time.perf_counter() + PATIENCE
    while not condition():
        if time.perf_counter() > deadline:
            raise SystemExit(failure)
        time.sleep(0.02)


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return this process's variables without the user's settings, so that nothing reaches a real PACS."""
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    # Bytecode is kept, as it is in a package that pip has installed.
    return {**inherited, "ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "", **variables}


def run(command: Sequence[str | Path], variables: Mapping[str, str]) -> str:
    """Run a command that has to succeed, and return what it printed."""
    done = subprocess.run(command, cwd=ROOT, env=environment(variables), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _is_ready(port: int) -> bool:
    try:
        return send(port, calls.get("/readyz")).status == 200
    except OSError:
        return False


@contextmanager
def running(
    command: Sequence[str],
    port: int,
    variables: Mapping[str, str] | None = None,
    *,
    is_ready: Callable[[int], bool] = _is_listening,
) -> Iterator[Server]:
    """Start a program and wait until it is ready on its port. At the end it gets `kill -9`."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment(variables or {}),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            failure = f"{' '.join(command)} did not start."
            wait_until(lambda: is_ready(port) or process.poll() is not None, failure)
            if process.poll() is not None:
                raise SystemExit(failure)
            yield Server(port, psutil.Process(process.pid), time.perf_counter() - start)
        except SystemExit as error:
            time.sleep(0.5)  # A server logs an error after it has answered.
            log.seek(0)
            raise SystemExit(f"{error}\nThe server's log ends:\n{log.read()[-2000:]}") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def launch(command: Sequence[str], variables: Mapping[str, str]) -> AbstractContextManager[Server]:
    """Start an HTTP server. `command` is given `--port`, and is ready once `/readyz` says so."""
    port = free_port()
    return running([*command, "--port", str(port)], port, variables, is_ready=_is_ready)


@contextmanager
def service(variables: Mapping[str, str]) -> Iterator[Server]:
    """Start this service with a key and, unless `variables` name a data folder, an empty worklist."""
    with tempfile.TemporaryDirectory() as data:
        own = {f"{PREFIX}DATA_DIR": data, f"{PREFIX}API_KEYS": calls.KEY}
        with launch([*CXR_TRIAGE, "serve"], {**own, **variables}) as server:
            yield server
