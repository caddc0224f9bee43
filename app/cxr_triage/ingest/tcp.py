"""What the C-STORE and HL7 listeners share: the port, the list of hosts, TLS, and a thread for each caller.

Nothing that a caller can delay, such as a TLS handshake, happens in the thread that accepts connections.
pynetdicom's own server shakes hands there, so one silent caller would stop all the others.
"""

import errno
import logging
import socket
import socketserver
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Any

from cxr_triage.errors import SetupError
from cxr_triage.metrics import REFUSALS
from cxr_triage.settings import PREFIX

type Address = IPv4Address | IPv6Address

MAX_CONNECTIONS = 32
"""How many connections of listed hosts one listener serves at a time."""

_MAX_REFUSALS = 8
"""How many more it holds only to say why they are refused. Strangers thus take no place from a sender."""

_GREETING_SECONDS = 5
"""How long a caller gets for the PROXY line, and again for the TLS handshake."""

_DRAIN_SECONDS = 5
_MAX_PROXY_LINE = 107
_OUT_OF_REACH = (
    "The port is on loopback, where a listed sender on another machine cannot reach it. "
    f"Set {PREFIX}LISTENER_HOST or `--host`."
)

log = logging.getLogger(__name__)


class Refusal(StrEnum):
    """Why a caller is turned away. The value is its code in the log and in the metrics."""

    UNLISTED = "unlisted_sender"
    OVERLOADED = "overloaded"


@dataclass(frozen=True)
class Endpoint:
    """Where a listener listens, and whom it lets in."""

    host: str
    port: int
    senders: Sequence[str]
    proxies: Sequence[str]
    tls: ssl.SSLContext | None
    timeout: float
    """How many seconds a caller may stall in the middle of what it sends."""


def tls_context(
    variable: str, certificate: Path | None, key: Path | None, client_ca: Path | None
) -> ssl.SSLContext | None:
    """Load a listener's certificate, if it has one. `variable` is how the names of its settings begin."""
    if certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # Or OpenSSL would ask the terminal.
    except OSError as error:
        message = (
            f"{PREFIX}{variable}_CERT and _KEY must be a PEM certificate and its unencrypted key: {error}."
        )
        raise SetupError("bad_setting", message) from error
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            message = f"{PREFIX}{variable}_CLIENT_CA must hold PEM certificates: {error}."
            raise SetupError("bad_setting", message) from error
    return context


def is_listed(address: Address, hosts: Iterable[str]) -> bool:
    """Say whether an address is one of these hosts. Names are looked up each time, since hosts move."""
    # Addresses come first, so that a name server that is down delays no sender that is listed by address.
    in_order = sorted(hosts, key=lambda host: _as_network(host) is None)
    return any(address in network for host in in_order for network in _networks(host))


def is_loopback(host: str) -> bool:
    """Say whether only this machine can reach a port that is opened on `host`."""
    networks = _networks(host)
    return bool(networks) and all(network.is_loopback for network in networks)


def hang_up(connection: socket.socket) -> None:
    """End a connection from another thread, which wakes the thread that is reading it."""
    with suppress(OSError):
        # SSLSocket.shutdown would take the TLS layer away under that reader.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


class TcpListener(ABC):
    """A port that serves each connection from a listed host on a thread of its own."""

    name: str

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.stopping = threading.Event()
        self._server: _Server | None = None
        self._served: set[socket.socket] = set()
        self._refused: set[socket.socket] = set()
        self._changed = threading.Condition()

    @property
    def port(self) -> int:
        """The port in use, which the system chooses if the setting is 0."""
        return int(self._server.server_address[1]) if self._server else self.endpoint.port

    def start(self) -> None:
        """Open the port, or raise SetupError."""
        self._server = self._bind()
        threading.Thread(target=self._server.serve_forever, args=[0.1], name=self.name, daemon=True).start()
        details = {"host": self.endpoint.host, "port": self.port, "tls": self.endpoint.tls is not None}
        log.info("Listening for %s", self.name, extra={"listener": self.name, **details})
        if self._is_out_of_reach():
            log.warning(_OUT_OF_REACH, extra={"listener": self.name})

    def stop(self) -> None:
        """Take no more, answer what is being committed, and close every connection."""
        self.stopping.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        with self._changed:
            self._changed.wait_for(lambda: not (self._served or self._refused), _DRAIN_SECONDS)
            for connection in self._served | self._refused:
                hang_up(connection)

    def check(self) -> str:
        """Say that the listener can work, or raise SetupError with what is wrong."""
        hosts = [*self.endpoint.senders, *self.endpoint.proxies]
        if unknown := [host for host in hosts if not _networks(host)]:
            raise SetupError("bad_setting", f"No address is known for {', '.join(unknown)}.")
        if self._is_out_of_reach():
            raise SetupError("bad_setting", _OUT_OF_REACH)
        state = "is free"
        try:
            self._bind().server_close()
        except SetupError as error:
            if getattr(error.__cause__, "errno", None) != errno.EADDRINUSE:
                raise
            state = "is in use, as it is while the service runs"
        return f"Port {self.port} {state}. Every listed host has an address."

    @abstractmethod
    def serve(self, connection: socket.socket, caller: Address) -> None:
        """Speak the protocol until the caller leaves or `stopping` is set."""

    def refuse(self, connection: socket.socket, caller: Address, refusal: Refusal) -> None:
        """Turn a caller away. A protocol that has a way to say why overrides this."""
        self.report(caller, refusal)

    def report(self, caller: Address, code: str, **details: str) -> None:
        """Log and count a caller that was turned away."""
        REFUSALS.labels(code).inc()
        details = {"listener": self.name, "cause": code, "client": str(caller), **details}
        log.warning("A connection was refused", extra=details)

    def _is_out_of_reach(self) -> bool:
        callers = self.endpoint.proxies or self.endpoint.senders
        return is_loopback(self.endpoint.host) and not all(map(is_loopback, callers))

    def _bind(self) -> _Server:
        host = self.endpoint.host
        try:
            found = socket.getaddrinfo(
                host or None, self.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
            )
            family, _, _, _, address = min(found)  # IPv4, if the name has both.
            return _Server(family, address, self._admit)
        except (OSError, UnicodeError) as error:
            message = f"Cannot listen for {self.name} on {host}, port {self.port}: {error}."
            raise SetupError("cannot_listen", message) from error

    def _admit(self, connection: socket.socket, caller: Address) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _keep_alive(connection)
        connection.settimeout(_GREETING_SECONDS)
        try:
            if is_listed(caller, self.endpoint.proxies):
                caller = _read_proxy_line(connection)
        except OSError, ValueError:
            self.report(caller, "no_proxy_line")
            return
        listed = is_listed(caller, self.endpoint.senders)
        with ExitStack() as stack:
            if tls := self.endpoint.tls:
                connection = tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
                stack.enter_context(connection)
            refusal = Refusal.OVERLOADED if listed else Refusal.UNLISTED
            if listed and stack.enter_context(self._place(connection, self._served, MAX_CONNECTIONS)):
                if self._shake_hands(connection, caller):
                    self.serve(connection, caller)
            elif not stack.enter_context(self._place(connection, self._refused, _MAX_REFUSALS)):
                self.report(caller, refusal)
            elif self._shake_hands(connection, caller):
                self.refuse(connection, caller, refusal)

    def _shake_hands(self, connection: socket.socket, caller: Address) -> bool:
        try:
            if isinstance(connection, ssl.SSLSocket):
                connection.do_handshake()
        except OSError as error:
            self.report(caller, "tls_failed", detail=getattr(error, "reason", None) or type(error).__name__)
            return False
        return True

    @contextmanager
    def _place(self, connection: socket.socket, places: set[socket.socket], limit: int) -> Iterator[bool]:
        """Give the connection one of `limit` places for the length of the block, if one is free."""
        with self._changed:
            if free := len(places) < limit:
                places.add(connection)
        try:
            yield free
        finally:
            with self._changed:
                places.discard(connection)
                self._changed.notify_all()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, family: int, address: Any, admit: Callable[[socket.socket, Address], None]) -> None:
        self.address_family = family
        self._admit = admit
        super().__init__(address, socketserver.BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):  # The caller has gone, and will send again what was not acknowledged.
            self._admit(request, _address(client_address[0]))

    def handle_error(self, request: Any, client_address: Any) -> None:
        # The default prints the exception's own words, which may quote a message.
        log.exception("A connection failed")


def _address(text: str) -> Address:
    address = ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _as_network(host: str) -> IPv4Network | IPv6Network | None:
    try:
        return ip_network(host)
    except ValueError:
        return None


def _networks(host: str) -> list[IPv4Network | IPv6Network]:
    """Return the addresses that an entry of a list stands for. A name that is not found stands for none."""
    if network := _as_network(host):
        return [network]
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return []
    return [ip_network(_address(str(address[0]))) for *_, address in found]


def _keep_alive(connection: socket.socket) -> None:
    """Notice a peer that has vanished. HL7 connections stay open for weeks, and each holds a place."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)


def _read_proxy_line(connection: socket.socket) -> Address:
    """Return the sender that a proxy names in a line such as `PROXY TCP4 10.1.2.3 10.0.0.5 4711 104`."""
    # An unbuffered reader takes no byte of what follows the line.
    with connection.makefile("rb", buffering=0) as stream:
        keyword, _, source, *_ = stream.readline(_MAX_PROXY_LINE).decode("ascii").split()
    if keyword != "PROXY":
        raise ValueError("The line does not begin with PROXY.")
    return _address(source)
