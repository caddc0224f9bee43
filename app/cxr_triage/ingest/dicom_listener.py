"""C-STORE and C-ECHO: the Storage and Verification SCP of PS3.4, on pynetdicom."""

import logging
import socket
import time
from collections.abc import Iterable, Sequence
from typing import cast

from pydicom import Dataset, uid
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE, SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class
from pynetdicom.transport import AddressInformation

from cxr_triage.errors import OverloadedError
from cxr_triage.ingest.dicom_upload import MAX_PDU_BYTES, HeldMemory, PduSocket, Upload
from cxr_triage.ingest.listeners import Capacity, Receive
from cxr_triage.ingest.settings import DicomSender
from cxr_triage.ingest.tcp import Address, Endpoint, Refusal, TcpListener, hang_up, is_listed
from cxr_triage.metrics import RECEIVED, REFUSALS

AE_TITLE = "CXRTRIAGE"

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
"""The status that senders take to mean "try again later" (PS3.4 B.2.3)."""

_MAX_COMMAND_BYTES = 64 * 1024
_REFUSAL_SECONDS = 2
"""How long a caller that will be rejected gets to ask for an association."""

_WATCH_SECONDS = 0.25

# The result, source and reason of an A-ASSOCIATE-RJ (PS3.8 9.3.4), by our code for the refusal.
_REJECTIONS = {
    Refusal.UNLISTED: (1, 1, 3),
    Refusal.OVERLOADED: (2, 3, 2),
    "wrong_called_ae_title": (1, 1, 7),
}

_LOSSLESS = {
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
}

# pynetdicom's messages quote UIDs and the values of attributes, and it describes every PDU even if unheard.
_config.LOG_HANDLER_LEVEL = "none"
logging.getLogger("pynetdicom").propagate = False

log = logging.getLogger(__name__)


class DicomListener(TcpListener):
    """Takes instances from the listed senders, and answers each one after the intake has committed it."""

    name = "C-STORE"

    def __init__(
        self,
        endpoint: Endpoint,
        senders: Sequence[DicomSender],
        *,
        receive: Receive,
        capacity: Capacity,
        max_bytes: int,
    ) -> None:
        super().__init__(endpoint)
        self.senders = senders
        self.receive = receive
        self.capacity = capacity
        self.max_bytes = max_bytes
        self.entity = AE(AE_TITLE)
        self.entity.acse_timeout = endpoint.timeout
        # pynetdicom's timer would count the time that we take over a film against the sender.
        self.entity.network_timeout = None
        # TcpListener has the limit. pynetdicom's would also count port scans for as long as it waits on them.
        self.entity.maximum_associations = 2**31

    def serve(self, connection: socket.socket, caller: Address) -> None:
        """Run one association."""
        _Acceptor(self, connection, caller, None).run(self.endpoint.timeout)

    def refuse(self, connection: socket.socket, caller: Address, refusal: Refusal) -> None:
        """Reject the association with its reason, which the sender's own log then shows."""
        _Acceptor(self, connection, caller, refusal).run(_REFUSAL_SECONDS)


class _Acceptor:
    """Our side of one association. pynetdicom calls its handlers from two threads, and `run` is a third."""

    def __init__(
        self, listener: DicomListener, connection: socket.socket, caller: Address, refusal: Refusal | None
    ) -> None:
        self._listener = listener
        self._connection = connection
        self._caller = caller
        self._refusal = refusal
        self._memory = HeldMemory(listener.capacity)
        self._committing = False
        self._heard_at = self._answered_at = time.monotonic()

        self._association = association = Association(listener.entity, "acceptor")
        association.set_socket(PduSocket(association, client_socket=connection))
        association.acceptor.ae_title = AE_TITLE
        association.acceptor.maximum_length = MAX_PDU_BYTES
        association.acceptor.address_info = AddressInformation.from_tuple(connection.getsockname())
        association.requestor.address_info = AddressInformation(str(caller), 0)
        association.bind(evt.EVT_REQUESTED, self._on_request)
        association.bind(evt.EVT_SOP_COMMON, self._treat_unknown_classes_as_storage)
        association.bind(evt.EVT_PDU_RECV, self._on_pdu)
        association.bind(evt.EVT_C_STORE, self._on_store)

    def run(self, timeout: float) -> None:
        """Return when the association has ended. End it if the sender stalls or the service stops."""
        association = self._association
        self._connection.settimeout(None)
        association.start()
        try:
            while association.is_alive() and not self._is_over(timeout):
                association.join(_WATCH_SECONDS)
        finally:
            hang_up(self._connection)
            association.dul.kill_dul()
            if association.dul.is_alive():
                association.dul.join()
            self._memory.release_all()

    def _is_over(self, timeout: float) -> bool:
        if self._committing:
            return False
        now = time.monotonic()
        if self._listener.stopping.is_set():
            return now - self._answered_at > _WATCH_SECONDS  # The last answer has had time to leave.
        reader = self._association.dul
        has_left = reader.ident is not None and not reader.is_alive()
        return has_left or now - max(self._heard_at, self._answered_at) > timeout

    def _on_request(self, event: evt.Event) -> None:
        request = cast(A_ASSOCIATE, event.assoc.requestor.primitive)
        hosts = [one.host for one in self._listener.senders if one.ae_title == request.calling_ae_title]
        cause: str | None = self._refusal
        if not is_listed(self._caller, hosts):
            cause = Refusal.UNLISTED
        elif request.called_ae_title != AE_TITLE:
            cause = "wrong_called_ae_title"
        if cause:
            self._listener.report(self._caller, cause, calling_ae_title=request.calling_ae_title)
            event.assoc.acse.send_reject(*_REJECTIONS[cause])
            event.assoc.kill()
        else:
            # Until this line nothing is supported, so a fault above it lets no instance in.
            event.assoc.acceptor.supported_contexts = _supported(request.presentation_context_definition_list)

    def _treat_unknown_classes_as_storage(self, event: evt.Event) -> dict[str, object]:
        """Have pynetdicom store private and retired SOP classes. Some scanners send chest films in those."""
        items: dict[str, object] = {}
        for context in event.assoc.acceptor.supported_contexts:
            if context.abstract_syntax and uid_to_service_class(context.abstract_syntax) is ServiceClass:
                item = SOPClassCommonExtendedNegotiation()
                item.sop_class_uid = context.abstract_syntax
                item.service_class_uid = StorageServiceClass.uid
                items[context.abstract_syntax] = item
        return items

    def _on_pdu(self, event: evt.Event) -> None:
        """Give each message a buffer that keeps our limits. pynetdicom's own would grow without end."""
        self._heard_at = time.monotonic()
        if not isinstance(event.pdu, P_DATA_TF):
            return
        dimse = event.assoc.dimse
        if dimse.message is None:
            values = event.pdu.presentation_data_value_items
            syntax = self._syntax_of(values[0].presentation_context_id) if values else None
            if syntax is None:
                hang_up(self._connection)
                return
            dimse.message = DIMSEMessage()
            dimse.message.data_set = Upload(syntax, self._memory, self._listener.max_bytes)
        elif dimse.message.encoded_command_set.tell() > _MAX_COMMAND_BYTES:
            hang_up(self._connection)

    def _syntax_of(self, context_id: int | None) -> uid.UID | None:
        contexts = self._association.accepted_contexts
        return next((one.transfer_syntax[0] for one in contexts if one.context_id == context_id), None)

    def _on_store(self, event: evt.Event) -> Dataset:
        upload = cast(Upload, cast(C_STORE, event.request).DataSet)
        if self._listener.stopping.is_set():
            upload.discard()
            return _answer(OUT_OF_RESOURCES, "The service is stopping. Send it again shortly.")
        self._committing = True
        try:
            sender = event.assoc.requestor.ae_title
            status = self._listener.receive(upload.content(), too_large=upload.too_large, sender=sender)
        except OverloadedError as error:
            REFUSALS.labels(error.code).inc()
            return _answer(OUT_OF_RESOURCES, "The service is at capacity. Send it again shortly.")
        except Exception:
            log.exception("An instance could not be committed")
            return _answer(OUT_OF_RESOURCES, "It could not be committed. Send it again shortly.")
        finally:
            upload.discard()
            self._answered_at = time.monotonic()
            self._committing = False
        if status.failure:
            return _answer(status.failure, status.failure.name.replace("_", " ").capitalize())
        return _answer(SUCCESS)


def _supported(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Support verification and every kind of storage, so that a whole study can be routed here.

    The sender's first choice of transfer syntax spares it a conversion. A lossless one still comes before any
    other, so that no sender compresses a film for our sake.
    """
    syntaxes: dict[uid.UID, list[uid.UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        # pynetdicom gives the plain ServiceClass for a SOP class that it does not know.
        served = (StorageServiceClass, VerificationServiceClass, ServiceClass)
        if sop_class and uid_to_service_class(sop_class) in served:
            syntaxes.setdefault(sop_class, []).extend(context.transfer_syntax)
    return [
        build_context(sop_class, sorted(offered, key=lambda syntax: syntax not in _LOSSLESS))
        for sop_class, offered in syntaxes.items()
    ]


def _answer(status: int, comment: str = "") -> Dataset:
    outcome = "accepted" if status == SUCCESS else "deferred" if status == OUT_OF_RESOURCES else "refused"
    RECEIVED.labels("dicom", outcome).inc()
    answer = Dataset()
    answer.Status = int(status)
    if comment:
        answer.ErrorComment = comment
    return answer
