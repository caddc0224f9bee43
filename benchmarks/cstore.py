"""A C-STORE client that is light enough to share cores with the server."""

import io
import socket
import struct
import time
from contextlib import suppress
from typing import BinaryIO

from pydicom import dcmread
from pydicom.uid import PYDICOM_IMPLEMENTATION_UID, UID
from pynetdicom import build_context
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu import A_ASSOCIATE_RQ, A_RELEASE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)

from benchmarks.load import HOST, PATIENCE
from cxr_triage.ingest.dicom_listener import AE_TITLE
from cxr_triage.ingest.dicom_upload import MAX_PDU_BYTES

SENDER = "PACS"

_PDU_HEAD = struct.Struct(">BxI")
_ACCEPTED = 2
_DATA = 4


class StoreRequest:
    """A C-STORE in an association of its own.

    Its bytes are made beforehand, as an HTTP request's are, so that neither time includes a client's work.
    """

    def __init__(self, content: bytes, *, pdu_bytes: int = MAX_PDU_BYTES) -> None:
        meta = dcmread(io.BytesIO(content), stop_before_pixels=True).file_meta
        self._opening = _association_request(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID)
        request = C_STORE()
        request.MessageID = 1
        request.AffectedSOPClassUID = meta.MediaStorageSOPClassUID
        request.AffectedSOPInstanceUID = meta.MediaStorageSOPInstanceUID
        # The data set follows the preamble, "DICM", the element with the meta's length, and the meta.
        request.DataSet = io.BytesIO(content[128 + 4 + 12 + meta.FileMetaInformationGroupLength :])
        message = C_STORE_RQ()
        message.primitive_to_message(request)
        self._data = b"".join(P_DATA_TF(part).encode() for part in message.encode_msg(1, pdu_bytes))

    def send(self, port: int) -> float:
        """Return the seconds from connecting until Success. Raise OSError on any other outcome."""
        start = time.perf_counter()
        with _connect(port) as connection, connection.makefile("rb") as answers:
            connection.sendall(self._opening)
            _read_pdu(answers, _ACCEPTED)
            connection.sendall(self._data)
            response = P_DATA_TF()
            response.decode(_read_pdu(answers, _DATA))
            seconds = time.perf_counter() - start
            message = DIMSEMessage()
            message.decode_msg(response.to_primitive())
            if status := message.command_set.Status:
                raise OSError(f"The C-STORE got status {status:04X}.")
            with suppress(OSError):  # The film is taken, however the association ends.
                connection.sendall(A_RELEASE_RQ().encode())
                answers.read(_PDU_HEAD.size)
        return seconds

    def break_off(self, port: int) -> None:
        """Send half of it and vanish, as a sender does that is killed."""
        with _connect(port) as connection, connection.makefile("rb") as answers:
            connection.sendall(self._opening)
            _read_pdu(answers, _ACCEPTED)
            connection.sendall(self._data[: len(self._data) // 2])


def _connect(port: int) -> socket.socket:
    connection = socket.create_connection((HOST, port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _association_request(sop_class: UID, syntax: UID) -> bytes:
    context = build_context(sop_class, syntax)
    context.context_id = 1
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = PYDICOM_IMPLEMENTATION_UID
    request = A_ASSOCIATE()
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title = SENDER
    request.called_ae_title = AE_TITLE
    request.presentation_context_definition_list = [context]
    request.user_information = [MaximumLengthNotification(), implementation]
    return bytes(A_ASSOCIATE_RQ(request).encode())


def _read_pdu(answers: BinaryIO, expected: int) -> bytes:
    head = answers.read(_PDU_HEAD.size)
    if len(head) == _PDU_HEAD.size:
        kind, length = _PDU_HEAD.unpack(head)
        if kind == expected and len(body := answers.read(length)) == length:
            return head + body
    raise OSError("The association was refused or lost.")
