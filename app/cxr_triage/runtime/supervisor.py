"""`serve`: a small process that owns the socket, and restarts the serving one if a native codec kills it.

While it restarts, new connections wait in the socket's backlog instead of being refused.

uvicorn's own supervisor does not keep what `serve` promises. It stops for good when one restart fails, as
one would while the database is down. It has no way to pass on why start-up failed, and its worker goes on
holding the ports when the supervisor is killed. It also always spawns, which imports everything twice.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from cxr_triage.errors import SetupError, TriageError
from cxr_triage.runtime.logs import start_logging
from cxr_triage.runtime.settings import ServiceSettings
from cxr_triage.settings import PREFIX

type Serve = Callable[[ServiceSettings, socket.socket, Callable[[], None]], None]
"""Serves on a bound socket until it is told to stop, and calls its last argument once it is ready."""

_READY = "ready"
_PROCESSES = (
    multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
)

log = logging.getLogger(__name__)


def supervise(serve: Serve, settings: ServiceSettings, *, host: str, port: int) -> None:
    """Keep `serve` running in a child process until SIGTERM or SIGINT.

    If the first start fails, its cause is raised. A later one that fails is tried again.
    """
    listener = _bind(host, port, loopback_only=not settings.api_keys)
    start_logging(settings.log_level)
    stopping = False
    has_served = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for child in multiprocessing.active_children():
            child.terminate()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    with listener:
        while not stopping:
            child, report = _start_child(serve, settings, listener)
            has_served |= report == _READY
            while child.is_alive():
                if stopping:
                    listener.close()
                    child.terminate()
                child.join(0.5)
            if stopping:
                return
            if not has_served:
                raise SetupError("cannot_start", report or f"Start-up ended with status {child.exitcode}.")
            cause = {} if report in (_READY, None) else {"cause": report}
            log.error("The serving process ended; restarting it", extra={"status": child.exitcode, **cause})
            if report != _READY:
                time.sleep(1)


def _bind(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    """Bind without listening, so that connections are refused until the service is ready."""
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found)  # This takes IPv4 if the name has both.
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


def _start_child(
    serve: Serve, settings: ServiceSettings, listener: socket.socket
) -> tuple[BaseProcess, str | None]:
    """Return a serving process and its report: that it is ready, why it cannot be, or None if it died."""
    reports, reporter = _PROCESSES.Pipe(duplex=False)
    child = _PROCESSES.Process(target=_run_child, args=(serve, settings, listener, reporter))
    with reporter:
        child.start()
    with reports, suppress(EOFError):
        return child, reports.recv()
    return child, None


def _run_child(
    serve: Serve, settings: ServiceSettings, listener: socket.socket, reporter: Connection
) -> None:
    from cxr_triage.runtime.workers import share_one_heap  # Its metrics belong to this process alone.

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    share_one_heap()
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    start_logging(settings.log_level)
    try:
        serve(settings, listener, lambda: reporter.send(_READY))
    except TriageError as error:
        reporter.send(error.message)
    except Exception:
        log.exception("The serving process failed")
        sys.exit(1)


def _die_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os._exit(1)
