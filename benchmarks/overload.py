"""Ten times what the service can do, sent on a timetable whatever it answers."""

import asyncio
import itertools
import time

import uvloop

from benchmarks import calls
from benchmarks.bench import Bench
from benchmarks.load import Call, Client, Response, drive
from benchmarks.report import Rows, check, films_a_second, median_and_longest, milliseconds
from benchmarks.servers import Server

_SECONDS = 20
_FACTOR = 10
_CONNECTIONS = 800
"""The most that are open at once, to stay under the usual limit of 1,024 open files."""


class _Flood:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.served: list[float] = []
        self.refused: list[float] = []
        self.health: list[float] = []
        self.memory: list[float] = []
        self.failed = 0
        self._idle: list[Client] = []

    async def run(self, films: list[Call], *, rate: float, seconds: float) -> None:
        start = time.perf_counter()
        room = asyncio.Semaphore(_CONNECTIONS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch(start + seconds))
            for number, call in enumerate(itertools.cycle(films)):
                if (now := time.perf_counter() - start) > seconds:
                    break
                if number > now * rate:
                    await asyncio.sleep(0.005)
                await room.acquire()
                tasks.create_task(self._offer(call)).add_done_callback(lambda _: room.release())
        for client in self._idle:
            client.close()

    async def _offer(self, call: Call) -> None:
        client = self._idle.pop() if self._idle else Client(self.server.port)
        sent = time.perf_counter()
        try:
            response = await client.send(call.request)
        except OSError, asyncio.IncompleteReadError:
            self.failed += 1
            client.close()
            return
        self._idle.append(client)
        if _is_refusal(response):
            self.refused.append(time.perf_counter() - sent)
        else:
            call.check(response)
            self.served.append(time.perf_counter() - sent)

    async def _watch(self, until: float) -> None:
        client = Client(self.server.port)
        health = calls.expect(200, calls.get("/healthz"))
        while (sent := time.perf_counter()) < until:
            health.check(await client.send(health.request))
            self.health.append(time.perf_counter() - sent)
            client.close()  # Probes connect anew each time.
            self.memory.append(self.server.memory())
            await asyncio.sleep(0.1)


def _is_refusal(response: Response) -> bool:
    return response.status == 503 and b"\r\nretry-after:" in response.head


def measure(bench: Bench) -> Rows:
    """Yield the table's rows."""
    requests = bench.small_forms(calls.WITH_OVERLAY)
    seconds = _SECONDS * bench.scale
    with bench.service() as server:
        capacity = bench.throughput([server.port], requests).rate
        films = [calls.as_when_alone(server.port, request) for request in requests]
        flood = _Flood(server)
        start = time.perf_counter()
        uvloop.run(flood.run(films, rate=capacity * _FACTOR, seconds=seconds))
        goodput = len(flood.served) / (time.perf_counter() - start)
        afterwards = drive([server.port], films, clients=1).latency

    offered = (len(flood.served) + len(flood.refused) + flood.failed) / seconds / capacity
    half = len(flood.memory) // 2
    early = max(flood.memory[: half + 1])
    late = max(flood.memory[half:])
    yield check(
        "Offered", f"{offered:.1f}× a capacity of {films_a_second(capacity)}", offered >= 0.95 * _FACTOR
    )
    yield check(
        "Answered rightly",
        f"{films_a_second(goodput)}; {median_and_longest(flood.served)}",
        bool(flood.served),
    )
    refusals = f"{len(flood.refused):,}; {median_and_longest(flood.refused)}"
    yield check("Refused with 503 and `Retry-After`", refusals, bool(flood.refused))
    yield check("Connections dropped", f"{flood.failed:,}", not flood.failed)
    yield check("`/healthz`, always within 1 s", median_and_longest(flood.health), max(flood.health) < 1)
    memory = f"{early:.0f} MiB, then {late:.0f} MiB"
    yield check("Peak memory in each half, within 5%", memory, late <= 1.05 * early)
    yield check("A lone film afterwards, within 1 s", milliseconds(afterwards), afterwards < 1)
