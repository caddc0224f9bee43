"""The thread that empties the outbox into one destination, and never gives a result up."""

import logging
import threading

from cxr_triage.delivery.archive import Archive
from cxr_triage.delivery.endpoint import DeliveryError, OutageError
from cxr_triage.delivery.outbox import Claim, Outbox
from cxr_triage.delivery.webhook import Webhook
from cxr_triage.metrics import ATTEMPTS

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_LONGEST_PAUSE = 30
"""In seconds, between tries at a destination that is down."""
_LONGEST_DELAY = 300
"""In seconds, between tries of a result that is refused."""


class Courier:
    def __init__(self, outbox: Outbox, destination: Archive | Webhook) -> None:
        self._outbox, self._destination = outbox, destination
        self.kinds = destination.kinds
        self._bell, self._stopping, self._outages = threading.Event(), False, 0
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._bell.set()

    def stop(self) -> None:
        """A result that is still on its way after a few seconds is sent again at the next start."""
        self._stopping = True
        self.wake()
        self._thread.join(3)
        self._destination.close()

    def _run(self) -> None:
        while not self._stopping:
            self._bell.clear()
            try:
                with self._outbox.claim(self.kinds) as claim:
                    pause = self._deliver(claim) if claim else _POLL_SECONDS
            except Exception:
                log.exception("The outbox cannot be reached")
                pause = 5 * _POLL_SECONDS
            if not self._stopping:
                self._bell.wait(pause)

    def _deliver(self, claim: Claim) -> float:
        """Says how long to pause before the next result."""
        about = {"kind": claim.parcel.kind, "study": claim.study_id, "attempt": claim.attempts + 1}
        try:
            self._destination.send(claim)
        except Exception as error:
            expected = isinstance(error, DeliveryError)
            cause = str(error) if expected else f"The result could not be made: {type(error).__name__}."
            log.warning("Delivery failed", extra=about | {"cause": cause}, exc_info=not expected)
            ATTEMPTS.labels(claim.parcel.kind, "failed").inc()
            self._outages = self._outages + 1 if isinstance(error, OutageError) else 0
            pause = _back_off(self._outages - 1, _LONGEST_PAUSE) if self._outages else 0
            claim.failed(cause, retry_in=pause or _back_off(claim.attempts, _LONGEST_DELAY))
            return pause
        claim.delivered()
        self._outages = 0
        log.info("Result delivered", extra=about)
        ATTEMPTS.labels(claim.parcel.kind, "delivered").inc()
        return 0


def _back_off(failures: int, longest: int) -> int:
    return min(1 << min(failures, 16), longest)
