"""uvicorn's HTTP connection, with two limits that it lacks: on headers, and on waiting for a client."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """Dropped when it has waited for its client, to send headers or to read, for the keep-alive timeout."""

    _timer: asyncio.TimerHandle | None = None
    _header_bytes = 0
    """Of headers or trailers that are not yet complete."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self in self.connections:
            self._watch()

    def _watch(self) -> None:
        if self._timer:
            self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._check, unsent)

    def _check(self, unsent_before: int) -> None:
        serving = self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused
        if serving or 0 < self.transport.get_write_buffer_size() != unsent_before:
            self._watch()
        else:
            self.transport.abort()
