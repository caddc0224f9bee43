"""HL7 v2 over MLLP: each message is committed, and only then acknowledged."""

import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from cxr_triage.ingest.hl7_events import events_of
from cxr_triage.ingest.hl7_message import (
    APPLICATION,
    VERSION,
    ErrorCode,
    Message,
    MessageError,
    Segment,
    escape,
    timestamp,
)
from cxr_triage.ingest.mllp import FrameReader, FrameTooLargeError, frame
from cxr_triage.ingest.settings import ListenerSettings
from cxr_triage.ingest.tcp import Address, Endpoint, TcpListener
from cxr_triage.metrics import RECEIVED
from cxr_triage.settings import MIB

MAX_MESSAGE_BYTES = 8 * MIB
"""A report may have a PDF file inside it."""

_WATCH_SECONDS = 0.25
_REJECTING_CODES = (ErrorCode.UNSUPPORTED_MESSAGE_TYPE, ErrorCode.UNSUPPORTED_VERSION_ID)
_BLANK_HEADER = b"MSH|^~\\&"

log = logging.getLogger(__name__)


class Hl7Listener(TcpListener):
    """Takes orders, final reports and patient updates from the listed hosts.

    `apply` commits events in one transaction, and returns an entry for each study that changed.
    """

    name = "HL7"

    def __init__(
        self, endpoint: Endpoint, settings: ListenerSettings, *, apply: Callable[..., Sequence[object]]
    ) -> None:
        super().__init__(endpoint)
        self._settings = settings
        self._apply = apply

    def serve(self, connection: socket.socket, caller: Address) -> None:
        """Answer one message after another. The connection may stay idle between them for any time."""
        reader = FrameReader(connection, max_bytes=MAX_MESSAGE_BYTES)
        while self._message_begins(reader) and (answer := self._take(reader, caller)):
            connection.settimeout(self.endpoint.timeout)
            connection.sendall(frame(answer))

    def _message_begins(self, reader: FrameReader) -> bool:
        while not self.stopping.is_set():
            try:
                return reader.wait(_WATCH_SECONDS)
            except TimeoutError as error:
                if error.errno:  # The system has found the peer gone, and no wait of ours ran out.
                    raise
        return False

    def _take(self, reader: FrameReader, caller: Address) -> bytes | None:
        """Read and commit a message. Return its acknowledgement, or None to close the connection."""
        try:
            content = reader.read(self.endpoint.timeout)
        except FrameTooLargeError as error:
            cause = f"The message is over the limit of {MAX_MESSAGE_BYTES // MIB} MiB."
            return _refuse(error.start, MessageError(ErrorCode.DATA_TYPE_ERROR, cause), caller)
        except TimeoutError:
            self.report(caller, "upload_timeout")
            return None
        return None if content is None else self._commit(content, caller)

    def _commit(self, content: bytes, caller: Address) -> bytes | None:
        try:
            message = Message.parse(content, codec=self._settings.hl7_character_set)
            events = events_of(message, self._settings, datetime.now(UTC))
        except MessageError as error:
            return _refuse(content, error, caller)
        except Exception:
            # Silence would have the sender repeat this message for ever, ahead of all its others.
            log.exception("An HL7 message could not be read")
            fault = MessageError(ErrorCode.APPLICATION_INTERNAL_ERROR, "The service failed on this message.")
            return _refuse(content, fault, caller)
        try:
            changed = self._apply(*events) if events else ()
        except Exception:
            # Many senders set a message aside after any NAK, but all of them repeat one that got no answer.
            log.exception("An HL7 message could not be committed")
            RECEIVED.labels("hl7", "deferred").inc()
            return None
        RECEIVED.labels("hl7", "accepted" if events else "ignored").inc()
        if events:
            details = {"client": str(caller), "event": type(events[0]).__name__, "studies": len(changed)}
            log.info("An HL7 message was committed", extra=details)
        return acknowledgement(content)


def acknowledgement(content: bytes, error: MessageError | None = None) -> bytes:
    """Return the ACK for a message, in the original mode and in the sender's version of HL7."""
    header = _header_of(content)
    version = escape(header.text(12)) if header.text(12).startswith("2.") else VERSION
    fields = [
        APPLICATION,
        *(_repeat(header, number) for number in (6, 3, 4)),
        timestamp(datetime.now(UTC)),
        "",
        f"ACK^{escape(header.text(9, 2))}" + ("^ACK" if version > "2.3" else ""),
        secrets.token_hex(10),
        escape(header.text(11)) or "P",
        version,
        *[""] * 5,
        "~".join(escape(field.text()) for field in header.repetitions(18)),
    ]
    segments = [f"MSH|^~\\&|{'|'.join(fields)}".rstrip("|")]
    control_id = escape(header.text(10))
    if error is None:
        segments.append(f"MSA|AA|{control_id}")
    else:
        cause = escape(str(error))
        code = f"{error.code.value}^{error.code.name.replace('_', ' ').capitalize()}^HL70357"
        segments.append(f"MSA|{'AR' if error.code in _REJECTING_CODES else 'AE'}|{control_id}|{cause}")
        segments.append(
            f"ERR|||{code}|E||||{cause}" if version >= "2.5" else f"ERR|^^^{code.replace('^', '&')}"
        )
    return "".join(f"{segment}\r" for segment in segments).encode("latin-1")


def _header_of(content: bytes) -> Segment:
    """Return the message's MSH or, if not even that can be read, an empty one."""
    try:
        header = Message.parse_header(content).header
        header.text(10)  # A segment is parsed when it is first read.
    except MessageError:
        return Message.parse_header(_BLANK_HEADER).header
    return header


def _repeat(header: Segment, number: int) -> str:
    return "^".join(escape(header.text(number, component)) for component in (1, 2, 3)).rstrip("^")


def _refuse(content: bytes, error: MessageError, caller: Address) -> bytes:
    RECEIVED.labels("hl7", "refused").inc()
    log.warning("An HL7 message was refused", extra={"client": str(caller), "cause": str(error)})
    return acknowledgement(content, error)
