"""The process that serves: uvicorn around the application."""

import asyncio
import gc
import logging
import math
import os
import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from cxr_triage.api.application import create_app
from cxr_triage.errors import SetupError
from cxr_triage.runtime.services import Services
from cxr_triage.runtime.settings import ServiceSettings
from cxr_triage.settings import PREFIX, ServerSettings

DRAIN_SECONDS = 25
"""How long requests in flight get after SIGTERM. It is within the 30 seconds that Kubernetes allows."""

_MAX_HEADER_BYTES = 64 * 1024

# uvloop takes one connection from a socket in each round, so a probe would wait long behind a flood.
_EXTRA_ACCEPTORS = 63 if os.name == "posix" else 0

log = logging.getLogger(__name__)


def run_server(settings: ServiceSettings, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in flight."""
    services = Services(settings)
    config = _configure_uvicorn(create_app(services), settings)
    server = uvicorn.Server(config)
    for stop in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises them again when it is done.
        signal.signal(stop, server.handle_exit)
    with services:
        services.listen(listener.getsockname()[0])
        gc.freeze()  # Collections then skip what start-up made.
        listener.listen(config.backlog)
        on_ready()
        url = _url_of(listener, secure=config.is_ssl)
        details = {"url": url, "provider": services.pipeline.default.provider, "pid": os.getpid()}
        log.info("Ready. Try a film at %s/docs", url, extra=details)
        server.run([listener, *(listener.dup() for _ in range(_EXTRA_ACCEPTORS))])
    log.info("Stopped")


def _configure_uvicorn(app: FastAPI, settings: ServerSettings) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        http=BoundedHttpProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=math.ceil(settings.client_timeout),
        timeout_graceful_shutdown=DRAIN_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_keyfile_password="",  # OpenSSL would otherwise ask the terminal.
    )
    try:
        config.load()
    except OSError as error:
        message = f"{PREFIX}TLS_CERT and TLS_KEY must be a PEM certificate and its unencrypted key: {error}."
        raise SetupError("bad_setting", message) from error
    return config


def _url_of(listener: socket.socket, *, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class BoundedHttpProtocol(HttpToolsProtocol):
    """uvicorn's HTTP connection, with the two documented limits that uvicorn has no option for.

    Its httptools parser takes headers of any length, and its keep-alive timeout starts only after a first
    response. Here the timeout also drops a client that never finishes its headers, or never reads.
    """

    _timer: asyncio.TimerHandle | None = None
    _header_bytes = 0
    """The length of the headers or trailers that are not yet complete."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start to wait for the first request."""
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop waiting."""
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse the bytes, and refuse the request if its headers have grown too long."""
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        """Stop counting header bytes."""
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Keep the body's bytes out of the count."""
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        """Start to wait for the client to read the response and send its next request."""
        super().on_response_complete()
        if self in self.connections:
            self._watch()

    def _watch(self) -> None:
        if self._timer:
            self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._drop_if_stalled, unsent)

    def _drop_if_stalled(self, unsent_before: int) -> None:
        serving = self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused
        if serving or 0 < self.transport.get_write_buffer_size() != unsent_before:
            self._watch()
        else:
            self.transport.abort()
