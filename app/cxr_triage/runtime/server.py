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

from cxr_triage.api.application import create_app
from cxr_triage.errors import SetupError
from cxr_triage.runtime.connection import Connection
from cxr_triage.runtime.startup import open_pipeline
from cxr_triage.settings import PREFIX, Settings

DRAIN_SECONDS = 25
"""How long requests in flight get after SIGTERM: within the 30 seconds that Kubernetes allows."""

_EXTRA_ACCEPTORS = 63 if os.name == "posix" else 0
"""uvloop takes one connection from a socket in each round, so a probe would wait long behind a flood."""

log = logging.getLogger(__name__)


def run_server(settings: Settings, listener: socket.socket, *, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in flight."""
    pipeline = open_pipeline(settings)
    app = create_app(settings, pipeline)
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",  # It is entered below, where a SetupError can reach the user as one line.
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=math.ceil(settings.client_timeout),
        timeout_graceful_shutdown=DRAIN_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_keyfile_password="",  # Or OpenSSL would ask the terminal.
    )
    try:
        config.load()
    except OSError as error:
        message = f"{PREFIX}TLS_CERT and TLS_KEY must be a PEM certificate and its unencrypted key: {error}."
        raise SetupError("bad_setting", message) from error
    server = uvicorn.Server(config)
    for stop in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises them again when it is done.
        signal.signal(stop, server.handle_exit)

    async def serve() -> None:
        async with app.router.lifespan_context(app):
            gc.freeze()  # Collections then skip what start-up made.
            listener.listen(config.backlog)
            on_ready()
            url = _url(listener, secure=config.is_ssl)
            details = {"url": url, "provider": pipeline.default.provider, "pid": os.getpid()}
            log.info("Ready. Try a film at %s/docs", url, extra=details)
            await server.serve([listener, *(listener.dup() for _ in range(_EXTRA_ACCEPTORS))])
        log.info("Stopped")

    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(serve())


def _url(listener: socket.socket, *, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
