"""`serve`: a small process that owns the socket and restarts the serving one if a native codec kills it.

While it restarts, new connections wait in the socket's backlog instead of being refused.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from ipaddress import ip_address
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from cxr_triage.errors import SetupError, TriageError
from cxr_triage.runtime.heap import share_one_heap
from cxr_triage.runtime.logs import start_logging
from cxr_triage.settings import PREFIX, Settings

_READY = "ready"
_PROCESSES = (
    multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
)

log = logging.getLogger(__name__)


def supervise(settings: Settings, *, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT. If the first start fails, its cause is raised; later ones are tried again."""
    listener = _bind(host, port, loopback_only=not settings.api_keys)
    start_logging(settings.log_level)
    stopping = has_served = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for child in multiprocessing.active_children():
            child.terminate()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    with listener:
        while not stopping:
            worker, report = _start(settings, listener)
            has_served |= report == _READY
            while worker.is_alive():
                if stopping:
                    listener.close()
                    worker.terminate()
                worker.join(0.5)
            if stopping:
                return
            if not has_served:
                raise SetupError("cannot_start", report or f"Start-up ended with status {worker.exitcode}.")
            cause = {} if report in (_READY, None) else {"cause": report}
            log.error("The serving process ended; restarting it", extra={"status": worker.exitcode, **cause})
            if report != _READY:
                time.sleep(1)


def _bind(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    """Bound but not listening, so that connections are refused until the service is ready."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found)  # IPv4, if the name has both.
        if loopback_only and not ip_address(address[0]).is_loopback:
            message = f"Without {PREFIX}API_KEYS the service listens on loopback only, not on {address[0]}."
            raise SetupError("keys_required", message)
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise SetupError("cannot_listen", f"Cannot listen on {host}, port {port}: {error}.") from error
    return listener


def _start(settings: Settings, listener: socket.socket) -> tuple[BaseProcess, str | None]:
    """A serving process, and its report: that it is ready, why it cannot be, or nothing if it died."""
    reports, reporter = _PROCESSES.Pipe(duplex=False)
    worker = _PROCESSES.Process(target=_work, args=(settings, listener, reporter))
    with reporter:
        worker.start()
    with reports, suppress(EOFError):
        return worker, reports.recv()
    return worker, None


def _work(settings: Settings, listener: socket.socket, reporter: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    share_one_heap()
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    start_logging(settings.log_level)
    try:
        from cxr_triage.runtime.server import run_server

        run_server(settings, listener, on_ready=lambda: reporter.send(_READY))
    except TriageError as error:
        reporter.send(error.message)
    except Exception:
        log.exception("The serving process failed")
        sys.exit(1)


def _die_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os._exit(1)
