"""What a destination must do, and how it says that it failed.

To add one, write a class with these members in a file of its own, and name it in `registry.py`.
"""

from collections.abc import Sequence
from typing import Protocol

from cxr_triage.errors import TriageError
from cxr_triage.worklist.message import OutboxMessage, Subscription


class DeliveryError(TriageError):
    """The destination did not take this result. It may take others.

    The code `refused` says that it answered no, so that it certainly does not have the result.
    """


class OutageError(DeliveryError):
    """The destination is unlikely to take any result just now."""


class Destination(Protocol):
    """A system that is sent results. One thread uses it at a time.

    Its errors are shown and logged, so they never quote a result or an answer, which may name a patient.
    """

    @property
    def name(self) -> str:
        """What a sentence calls it, such as `PACS`."""

    @property
    def address(self) -> str:
        """Where it is, without any secret."""

    @property
    def subscriptions(self) -> Sequence[Subscription]:
        """The kinds of message that it wants."""

    def render(self, message: OutboxMessage, picture: bytes | None) -> bytes:
        """Write a message in the destination's format. The outbox keeps these bytes for every retry."""

    def send(self, message: OutboxMessage, content: bytes) -> None:
        """Send what `render` wrote. Return once the destination has it, or else raise DeliveryError."""

    def check(self) -> str:
        """Try the connection, with no patient data. Say what was found, or raise DeliveryError."""

    def close(self) -> None:
        """Release whatever it holds."""
