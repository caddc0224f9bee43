"""What `/metrics` reports. Label values come from the code, never from a request."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

REQUESTS = Counter("cxr_triage_requests", "Requests answered.", ["method", "route", "status"])
REQUEST_SECONDS = Histogram("cxr_triage_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
STAGE_SECONDS = Histogram(
    "cxr_triage_stage_seconds", "A film's time in a stage.", ["stage"], buckets=_SECONDS
)
FILMS = Counter("cxr_triage_films", "Films assessed.", ["priority"])
REFUSALS = Counter("cxr_triage_refusals", "Requests and films refused.", ["code"])
QUEUE = Gauge("cxr_triage_queue_films", "Films waiting for a worker.")
BUFFERED = Gauge("cxr_triage_buffered_bytes", "Uploaded bytes held in memory.")
RECEIVED = Counter(
    "cxr_triage_received", "Instances and messages received by C-STORE and HL7.", ["protocol", "outcome"]
)
ATTEMPTS = Counter("cxr_triage_deliveries", "Attempts to deliver a result.", ["kind", "outcome"])
UNDELIVERED = Gauge("cxr_triage_undelivered_results", "Results that wait for a destination.")
DRIFTING = Gauge("cxr_triage_drifting_stations", "Stations with a drift alarm.", ["signal"])


class DatabaseSample:
    """A function for `Gauge.set_function` that asks the database, yet cannot hang or fail a scrape.

    It gives NaN if the database fails or takes over a second, and asks again only once it has answered.
    """

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read
        self._value = math.nan
        self._asking = threading.Lock()

    def __call__(self) -> float:
        """Return a fresh value, or NaN."""
        if not self._asking.acquire(blocking=False):
            return math.nan
        self._value = math.nan
        thread = threading.Thread(target=self._ask, name="sample", daemon=True)
        thread.start()
        thread.join(1)
        return self._value

    def _ask(self) -> None:
        with suppress(Exception):  # The routes and the background work log the database's failures.
            self._value = self._read()
        self._asking.release()
