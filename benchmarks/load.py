"""A load generator light enough to share cores with the server: requests are bytes made beforehand."""

import asyncio
import itertools
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import uvloop

HOST = "127.0.0.1"
PATIENCE = 120
"""How many seconds one request may take."""

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")


class Response(NamedTuple):
    """An HTTP response."""

    status: int
    head: bytes
    """The status line and the headers, in lower case."""
    body: bytes


class Call(NamedTuple):
    """An HTTP request, with the test that its response has to pass."""

    request: bytes
    is_right: Callable[[Response], bool]

    def check(self, response: Response) -> None:
        """End the run if the response is wrong, since a quick wrong answer must not count."""
        if not self.is_right(response):
            line = self.request.partition(b"\r\n")[0].decode()
            raise SystemExit(f"Wrong answer to {line}: {response.status} {response.body[:300]!r}")


class Client:
    """One connection, kept alive and opened again when the server closes it."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, request: bytes) -> Response:
        """Send a request, and return its response."""
        async with asyncio.timeout(PATIENCE):
            if self._streams is None or self._streams[0].at_eof():
                self.close()
                self._streams = await asyncio.open_connection(HOST, self._port, limit=2**20)
            reader, writer = self._streams
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = _LENGTH.search(head)
            body = await reader.readexactly(int(length[1]) if length else 0)
        if b"\r\nconnection: close" in head:
            self.close()
        return Response(int(head[9:12]), head, body)

    def close(self) -> None:
        """Drop the connection."""
        if self._streams:
            self._streams[1].transport.abort()
        self._streams = None


@dataclass(frozen=True)
class Tally:
    """How long each call took, and how long they took together, in seconds."""

    latencies: list[float]
    seconds: float

    @property
    def rate(self) -> float:
        """The calls a second."""
        return len(self.latencies) / self.seconds

    @property
    def latency(self) -> float:
        """The median time of a call."""
        return statistics.median(self.latencies)


def send(port: int, request: bytes) -> Response:
    """Send one request on a connection of its own."""

    async def once() -> Response:
        client = Client(port)
        try:
            return await client.send(request)
        finally:
            client.close()

    return uvloop.run(once())


def drive(ports: Sequence[int], calls: Iterable[Call], *, clients: int) -> Tally:
    """Make the calls from clients that are spread over the ports. Each takes the next when it is free."""
    queue = iter(calls)
    latencies = []

    async def work(client: Client) -> None:
        try:
            for call in queue:
                sent = time.perf_counter()
                response = await client.send(call.request)
                latencies.append(time.perf_counter() - sent)
                call.check(response)
        finally:
            client.close()

    async def together() -> None:
        await asyncio.gather(*(work(Client(ports[number % len(ports)])) for number in range(clients)))

    start = time.perf_counter()
    uvloop.run(together())
    return Tally(latencies, time.perf_counter() - start)


def repeat_for(seconds: float, calls: Sequence[Call]) -> Iterator[Call]:
    """Yield the calls over and over, until the time is up."""
    deadline = time.perf_counter() + seconds
    for call in itertools.cycle(calls):
        yield call
        if time.perf_counter() > deadline:
            return
