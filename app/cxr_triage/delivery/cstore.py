"""Results to a PACS by C-STORE (PS3.4 Annex B), on pynetdicom."""

import io
import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import AnyUrl
from pydicom import DataElement, Dataset, config, dcmread, uid
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association

from cxr_triage.delivery.connection import (
    MAX_ANSWER_BYTES,
    Deadline,
    address_of,
    answer_too_large,
    connect,
    host_and_port,
    no_answer,
    tls_context,
    unreachable,
)
from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.delivery.dicom import objects
from cxr_triage.delivery.settings import TLS_SCHEMES, DeliverySettings
from cxr_triage.worklist.message import OutboxMessage

# The worker logs each failure once, with its cause. pynetdicom would add several lines of its own.
logging.getLogger("pynetdicom").propagate = False

_VERIFICATION = uid.UID("1.2.840.10008.1.1")
_SOP_CLASSES = (
    uid.Comprehensive3DSRStorage,
    uid.SecondaryCaptureImageStorage,
    uid.KeyObjectSelectionDocumentStorage,
)
_TRANSFER_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_DUPLICATE = 0x0111


class CStoreDestination:
    """A PACS that speaks the DICOM network protocol. Each association carries one object."""

    name = "PACS"
    subscriptions = objects.SUBSCRIPTIONS

    def __init__(self, url: AnyUrl, settings: DeliverySettings, *, name_diseases: bool = False) -> None:
        self.address = address_of(url).replace("://", f"://{settings.pacs_called_aet}@")
        self._url = url
        self._settings = settings
        self._name_diseases = name_diseases
        self._tls = None
        if url.scheme in TLS_SCHEMES:
            self._tls = tls_context(settings.pacs_ca_file, settings.pacs_client_cert)

    def render(self, message: OutboxMessage, picture: bytes | None) -> bytes:
        """Write a DICOM file."""
        return objects.render(message, picture, name_diseases=self._name_diseases)

    def send(self, message: OutboxMessage, content: bytes) -> None:
        """Store a file. A warning, or the answer that the PACS has it already, counts as success."""
        dataset = _read_keeping_texts(content)
        with self._associate([dataset.SOPClassUID]) as association:
            status = _status_of(association.send_c_store(dataset))
        if status in (0, _DUPLICATE) or status >> 12 == 0xB:
            return
        cause = f"The PACS answered with status {status:04X}"
        if status >> 8 == 0xA7:
            raise OutageError("unavailable", f"{cause}: it is out of resources.")
        raise DeliveryError("refused", f"{cause}.")

    def check(self) -> str:
        """Propose every SOP class that we send, and then send a C-ECHO."""
        with self._associate([_VERIFICATION, *_SOP_CLASSES]) as association:
            accepted = {context.abstract_syntax for context in association.accepted_contexts}
            status = _status_of(association.send_c_echo()) if _VERIFICATION in accepted else None
        if status:
            raise OutageError("unavailable", f"The PACS answered C-ECHO with status {status:04X}.")
        if refused := [sop_class for sop_class in _SOP_CLASSES if sop_class not in accepted]:
            raise _not_accepted(refused)
        echo = "answered C-ECHO" if status == 0 else "offers no C-ECHO"
        return f"It {echo}, and accepts reports, overlays and rejection notes."

    def close(self) -> None:
        """Do nothing, since no association outlives its object."""

    @contextmanager
    def _associate(self, sop_classes: Sequence[uid.UID]) -> Iterator[Association]:
        host, port = host_and_port(self._url)
        with Deadline(self._settings.delivery_timeout) as deadline:
            guard = _ConnectionGuard(deadline)
            entity = AE(self._settings.pacs_calling_aet)
            entity.connection_timeout = deadline.connect_seconds
            entity.acse_timeout = deadline.seconds
            entity.dimse_timeout = deadline.seconds
            entity.network_timeout = deadline.seconds
            try:
                association = entity.associate(
                    host,
                    port,
                    contexts=[build_context(name, list(_TRANSFER_SYNTAXES)) for name in sop_classes],
                    ae_title=self._settings.pacs_called_aet,
                    tls_args=(self._tls, host) if self._tls else None,
                    evt_handlers=[(evt.EVT_CONN_OPEN, guard.watch)],
                )
            except OSError as error:
                raise unreachable(self.name, error) from None
            if not guard.opened:
                # pynetdicom only logs why it could not connect, so we meet the same fault ourselves.
                connect(self.name, self._url, self._tls, deadline).close()
            if not association.is_established:
                raise self._why_not(association, sop_classes) or guard.error(self.name)
            try:
                yield association
            except ConnectionError, RuntimeError:  # The second is pynetdicom's for a lost association.
                raise guard.error(self.name) from None
            finally:
                association.release()

    def _why_not(self, association: Association, sop_classes: Sequence[uid.UID]) -> DeliveryError | None:
        answer = association.acceptor.primitive
        if association.is_rejected and answer:
            titles = f"{self._settings.pacs_calling_aet} to {self._settings.pacs_called_aet}"
            return OutageError("rejected", f"The PACS rejected the call from {titles}: {answer.reason_str}.")
        return _not_accepted(sop_classes) if association.rejected_contexts else None


class _ConnectionGuard:
    """Holds an association to the limits on time and size. pynetdicom would read a PDU of any length."""

    def __init__(self, deadline: Deadline) -> None:
        self.opened = False
        self._deadline = deadline
        self._bytes_read = 0

    def watch(self, event: evt.Event) -> None:
        self.opened = True
        transport = event.assoc.dul.socket
        assert transport
        assert transport.socket
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._deadline.watch(transport.socket)
        receive = transport.recv

        def receive_within_limit(nr_bytes: int) -> bytearray:
            self._bytes_read += nr_bytes
            return bytearray() if self._bytes_read > MAX_ANSWER_BYTES else receive(nr_bytes)

        transport.recv = receive_within_limit  # type: ignore[method-assign]

    def error(self, name: str) -> OutageError:
        return (
            answer_too_large(name) if self._bytes_read > MAX_ANSWER_BYTES else no_answer(name, self._deadline)
        )


def _status_of(response: Dataset) -> int:
    if "Status" not in response:
        raise ConnectionError
    return int(response.Status)


def _not_accepted(sop_classes: Sequence[uid.UID]) -> DeliveryError:
    names = " or ".join(sop_class.name for sop_class in sop_classes)
    return DeliveryError("refused", f"The PACS does not accept {names}.")


def _read_keeping_texts(content: bytes) -> Dataset:
    """Parse a file so that its names keep their bytes, even if it must be sent in Implicit VR."""
    dataset = dcmread(io.BytesIO(content))
    for element in list(dataset.elements()):
        if element.VR in ("PN", "LO", "SH") and isinstance(element.value, bytes):
            dataset.add(DataElement(element.tag, element.VR, element.value, validation_mode=config.IGNORE))
    return dataset
