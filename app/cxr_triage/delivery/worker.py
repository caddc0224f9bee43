"""The thread that empties the outbox into one destination, and never gives a result up."""

import logging
import threading
import time

from cxr_triage.delivery.destination import DeliveryError, Destination, OutageError
from cxr_triage.metrics import ATTEMPTS
from cxr_triage.worklist.outbox import Claim, Outbox

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
"""An idle worker looks this often for retries that are due, and for what other replicas have queued."""
_LONGEST_PAUSE_SECONDS = 30
"""This caps the time between rounds of tries at a destination that is down."""
_LONGEST_DELAY_SECONDS = 300
"""This caps the time between tries of a result that is refused."""
_LONGEST_ROUND = 16
"""This caps how many results may fail in one round."""
_SHORTEST_PAUSE_SECONDS = 1
_DATABASE_PAUSE_SECONDS = 5
_STOP_SECONDS = 3


class DeliveryWorker:
    """Sends one destination its results, the most urgent first.

    While the destination is down, the worker tries in rounds with growing pauses. Each round starts again
    from the most urgent result, so that one leaves first when the destination is back. But a single result
    can look like an outage too, if it makes the destination fail or hang. So the rounds grow longer, and
    once another result gets through, those that failed before it no longer count as signs of an outage.
    """

    def __init__(self, outbox: Outbox, destination: Destination) -> None:
        self.destination = destination
        self._outbox = outbox
        self._kinds = [subscription.kind for subscription in destination.subscriptions]
        self._failed_rounds = 0
        self._failed_in_round: set[int] = set()
        self._suspects: set[int] = set()
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="delivery", daemon=True)

    def start(self) -> None:
        """Begin to send, starting with whatever an earlier run left undelivered."""
        self._thread.start()

    def wake(self) -> None:
        """Look at the outbox now, because something has been queued."""
        self._woken.set()

    def stop(self) -> None:
        """End the thread. A result still on its way after a few seconds is sent again at the next start."""
        self._stopping.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)
        self.destination.close()

    def send_round(self) -> float:
        """Send until nothing is due or the destination seems down. Return the seconds to wait."""
        self._send(failures_allowed=_doubled(max(self._failed_rounds - 1, 0), _LONGEST_ROUND))
        if not self._failed_in_round:
            self._failed_rounds = 0
            return _POLL_SECONDS
        self._failed_rounds += 1
        return _doubled(self._failed_rounds - 1, _LONGEST_PAUSE_SECONDS)

    def _run(self) -> None:
        hurried = False
        while not self._stopping.is_set():
            try:
                if not hurried:  # The restart may have been the cure for what kept results waiting.
                    self._outbox.hurry(self._kinds)
                    hurried = True
                self._pause(self.send_round())
            except Exception:
                log.exception("The outbox cannot be reached")
                self._stopping.wait(_DATABASE_PAUSE_SECONDS)

    def _pause(self, seconds: float) -> None:
        """Wait for the next round. In an outage, new results bring on only short tries, a second apart."""
        ends_at = time.monotonic() + seconds
        while self._failed_rounds:
            self._stopping.wait(_SHORTEST_PAUSE_SECONDS)
            remaining = ends_at - time.monotonic()
            if remaining <= 0 or not self._wait_for_news(remaining):
                return
            self._send(failures_allowed=2)
        self._wait_for_news(_POLL_SECONDS)

    def _wait_for_news(self, seconds: float) -> bool:
        woken = self._stopping.is_set() or self._woken.wait(seconds)
        self._woken.clear()
        return woken and not self._stopping.is_set()

    def _send(self, *, failures_allowed: int) -> None:
        if self._failed_rounds:
            self._outbox.hurry(self._kinds)
        self._failed_in_round.clear()
        while not self._stopping.is_set() and len(self._failed_in_round) < failures_allowed:
            with self._outbox.claim(self._kinds) as claim:
                if claim is None:
                    return
                delivered = self._attempt(claim)
            if delivered:
                self._end_outage()

    def _end_outage(self) -> None:
        if self._failed_in_round:  # The destination may only just have come back, so they get another try.
            self._outbox.hurry(self._kinds)
        self._suspects |= self._failed_in_round
        self._failed_in_round.clear()
        self._failed_rounds = 0

    def _attempt(self, claim: Claim) -> bool:
        about = {"kind": claim.kind, "study": claim.study_id, "attempt": claim.attempts + 1}
        try:
            content = claim.rendered
            if content is None:
                content = self.destination.render(claim.message, claim.picture)
                # If the answer is lost, a later version of this software must not send other bytes.
                claim.keep(content)
            self.destination.send(claim.message, content)
        except Exception as error:
            expected = isinstance(error, DeliveryError)
            cause = str(error) if expected else f"The result could not be made: {type(error).__name__}."
            log.warning("Delivery failed", extra=about | {"cause": cause}, exc_info=not expected)
            ATTEMPTS.labels(claim.kind, "failed").inc()
            refused = claim.rendered is None or (isinstance(error, DeliveryError) and error.code == "refused")
            claim.failed(cause, retry_in=_doubled(claim.attempts, _LONGEST_DELAY_SECONDS), refused=refused)
            if isinstance(error, OutageError) and claim.id not in self._suspects:
                self._failed_in_round.add(claim.id)
            return False
        claim.delivered()
        self._suspects.discard(claim.id)
        log.info("Result delivered", extra=about)
        ATTEMPTS.labels(claim.kind, "delivered").inc()
        return True


def _doubled(times: int, at_most: int) -> int:
    return min(1 << min(times, 16), at_most)
