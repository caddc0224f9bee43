"""The Minimal Lower Layer Protocol, which frames HL7 v2 messages on a TCP connection.

hl7apy's MLLP server takes one message a connection and bounds neither its size nor its time, so the framing
is our own.
"""

import socket
import time

_START = b"\x0b"
_END = b"\x1c"
_CHUNK_BYTES = 256 * 1024


class FrameTooLargeError(Exception):
    """A message is past the size limit. `start` holds its first bytes, which name it."""

    def __init__(self, start: bytes) -> None:
        super().__init__("The message is past the size limit.")
        self.start = start


def frame(message: bytes) -> bytes:
    """Wrap a message for sending."""
    return _START + message + _END + b"\r"


class FrameReader:
    """Reads one message after another from a connection, and skips any bytes between them.

    With `drain`, a message past the size limit is read to its end and dropped, so the connection can go on.
    """

    def __init__(self, connection: socket.socket, *, max_bytes: int, drain: bool = True) -> None:
        self._drain = drain
        self._connection = connection
        self._max_bytes = max_bytes
        self._unread = b""

    def wait(self, seconds: float) -> bool:
        """Wait for the next message to begin. Return False if the peer closes the connection instead.

        Raises TimeoutError after `seconds`, and may then be called again.
        """
        deadline = time.monotonic() + seconds
        while (start := self._unread.find(_START)) < 0:
            self._unread = self._receive(deadline)
            if not self._unread:
                return False
        self._unread = self._unread[start:]
        return True

    def read(self, seconds: float) -> bytes | None:
        """Return the next message, or None if the peer closes the connection before its end.

        Raises TimeoutError unless the whole message arrives within `seconds`, and FrameTooLargeError if it is
        past the size limit.
        """
        deadline = time.monotonic() + seconds
        if not self.wait(seconds):
            return None
        message = bytearray()
        chunk = self._unread[len(_START) :]
        while True:
            part, end, self._unread = chunk.partition(_END)
            if len(message) <= self._max_bytes:
                message += part
            if end or (len(message) > self._max_bytes and not self._drain):
                break
            if not (chunk := self._receive(deadline)):
                return None
        if len(message) > self._max_bytes:
            raise FrameTooLargeError(bytes(message[:_CHUNK_BYTES]))
        # A second start byte means that the sender gave up on a message and began again.
        return bytes(message.rpartition(_START)[2])

    def _receive(self, deadline: float) -> bytes:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        self._connection.settimeout(remaining)
        return self._connection.recv(_CHUNK_BYTES)
