"""What `/metrics` reports. Label values come from the code, never from a request."""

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
UNDELIVERED = Gauge("cxr_triage_undelivered_results", "Results that wait for the PACS or the webhook.")
