"""What every connection to a destination shares: TLS, and limits on time and size."""

import socket
import ssl
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import AnyUrl

from cxr_triage.delivery.destination import OutageError
from cxr_triage.errors import SetupError
from cxr_triage.settings import MIB

MAX_ANSWER_BYTES = MIB
"""An answer only says whether a result was taken, which needs far less than this."""

_CONNECT_SECONDS = 5


class Deadline:
    """A limit on the time of a whole attempt, which cuts the attempt's connections when it passes.

    A socket's own timeout restarts with every byte, so a peer that drips its answer would never meet it.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._ends_at = time.monotonic() + seconds
        self._sockets: list[socket.socket] = []
        self._lock = threading.Lock()
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        with self._lock:
            while self._sockets:
                self._sockets.pop().close()

    @property
    def passed(self) -> bool:
        """Whether the time is up."""
        return time.monotonic() >= self._ends_at

    @property
    def connect_seconds(self) -> float:
        """How long to wait for a connection to open."""
        return min(_CONNECT_SECONDS, self.seconds)

    def watch(self, connection: socket.socket) -> None:
        """Cut this connection when the time is up."""
        # A duplicate still reaches the connection after TLS has taken the original socket over.
        with self._lock:
            self._sockets.append(socket.fromfd(connection.fileno(), connection.family, connection.type))
        if self.passed:
            self._cut()

    def _cut(self) -> None:
        with self._lock:
            for connection in self._sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


def connect(name: str, url: AnyUrl, tls: ssl.SSLContext | None, deadline: Deadline) -> socket.socket:
    """Open a TCP connection that the deadline watches, with TLS if a context is given."""
    host, port = host_and_port(url)
    try:
        connection = socket.create_connection((host, port), deadline.connect_seconds)
        deadline.watch(connection)
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=host)
    except OSError as error:
        raise unreachable(name, error) from None
    connection.settimeout(deadline.seconds)
    return connection


def unreachable(name: str, cause: object) -> OutageError:
    """Describe a connection that could not be opened."""
    return OutageError("unreachable", f"The {name} cannot be reached: {cause}")


def no_answer(name: str, deadline: Deadline) -> OutageError:
    """Describe a connection that ended, or was cut, before its answer was whole."""
    if deadline.passed:
        return OutageError("timeout", f"The {name} gave no whole answer within {deadline.seconds:g} s.")
    return OutageError("no_answer", f"The {name} ended the connection without a valid answer.")


def answer_too_large(name: str) -> OutageError:
    """Describe an answer that was not read to its end."""
    return OutageError("answer_too_large", f"The {name} answered with over {MAX_ANSWER_BYTES // MIB} MiB.")


def address_of(url: AnyUrl) -> str:
    """Give the scheme, host and port, for logs. Any other part of a URL may hold a secret."""
    return f"{url.scheme}://{url.host}:{url.port}"


def host_and_port(url: AnyUrl) -> tuple[str, int]:
    """Give a URL's address as sockets take it, with no brackets around an IPv6 address."""
    return str(url.host).strip("[]"), url.port or 0


def tls_context(ca_file: Path | None, client_cert: Path | None = None) -> ssl.SSLContext:
    """Trust the given CA, or else the system's, and present a client certificate if there is one."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise SetupError("bad_setting", f"{ca_file} holds no certificate in PEM form.") from None
    if client_cert:
        try:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(client_cert, password="")
        except OSError:
            message = f"{client_cert} must hold a certificate and its unencrypted key in PEM form."
            raise SetupError("bad_setting", message) from None
    return context
