"""How a C-STORE's data set gets from the socket into memory: quickly, and within the service's limits.

It is never decoded here. Its bytes are collected behind a file header as they arrive, within the same limits
as an upload by STOW-RS, and so become one DICOM file.
"""

import io
import socket
import struct
import threading
from functools import cache

from pydicom import FileMetaDataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info
from pynetdicom.transport import AssociationSocket

from cxr_triage.errors import OverloadedError
from cxr_triage.ingest.listeners import Capacity
from cxr_triage.settings import MIB

MAX_PDU_BYTES = MIB // 2
"""Each PDU costs a round of pynetdicom's state machine, but is in memory before any limit can count it."""

_PDU_HEAD = struct.Struct(">BxI")
_P_DATA = 0x04


class PduSocket(AssociationSocket):
    """Reads PDUs for pynetdicom, which would take 4 KiB at a time and believe any length that a PDU claims.

    Many senders cut a film into a thousand PDUs of 16 KiB. Those are joined here, which spares a round of
    pynetdicom's state machine for each. The body of a P-DATA-TF is a list of fragments, so two make one.
    """

    _unread = memoryview(b"")

    def recv(self, nr_bytes: int) -> memoryview:  # type: ignore[override]
        """Return the next bytes of a PDU. pynetdicom asks for its head, and then for the rest."""
        if nr_bytes and not self._unread:
            self._unread = memoryview(self._read_joined())
        part = self._unread[:nr_bytes]
        self._unread = self._unread[nr_bytes:]
        return part

    def _read_joined(self) -> bytes:
        bodies = []
        size = 0
        while True:
            kind, length = _PDU_HEAD.unpack(self._read(_PDU_HEAD.size))
            if length > 2 * MAX_PDU_BYTES:  # Some senders miscount by a few bytes.
                raise OSError("The PDU is longer than was agreed.")
            body = self._read(length)
            if kind != _P_DATA:  # After an abort, the fragments before it are of no use.
                return _PDU_HEAD.pack(kind, length) + body
            bodies.append(body)
            size += length
            if size >= MAX_PDU_BYTES // 2 or not _is_middle_of_data_set(body):
                return b"".join([_PDU_HEAD.pack(kind, size), *bodies])

    def _read(self, size: int) -> bytes:
        connection = self.socket
        parts = []
        while connection and size:
            if hasattr(socket, "TCP_QUICKACK"):
                # A sender with Nagle's algorithm on, such as DCMTK, would wait 40 ms for a delayed ACK.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (part := connection.recv(size)):
                break
            parts.append(part)
            size -= len(part)
        if size:
            raise ConnectionError("The sender has gone.")
        return b"".join(parts)


def _is_middle_of_data_set(body: bytes) -> bool:
    """Say whether a P-DATA-TF holds one fragment of a data set, and not its last (PS3.8 9.3.5.1 and E.2)."""
    return len(body) > 5 and int.from_bytes(body[:4]) == len(body) - 4 and body[5] == 0


class HeldMemory:
    """The bytes that one association has taken from the service's capacity, so that none stay taken."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self._held = 0
        self._lock = threading.Lock()

    def hold(self, size: int) -> None:
        """Take more, or raise OverloadedError."""
        with self._lock:
            self.capacity.hold(size)
            self._held += size

    def release(self, size: int) -> None:
        """Give some back, unless the association has ended and given it back already."""
        with self._lock:
            size = min(size, self._held)
            self._held -= size
            self.capacity.release(size)

    def release_all(self) -> None:
        """Give back whatever is still taken."""
        self.release(self._held)


class Upload(io.BytesIO):
    """A DICOM file that is arriving. DIMSE cannot answer early, so a refused one is read and dropped."""

    def __init__(self, syntax: uid.UID, memory: HeldMemory, max_bytes: int) -> None:
        super().__init__()
        super().write(_file_header(syntax))
        self._memory = memory
        self._max_bytes = max_bytes
        self._held = 0
        self._refusal: OverloadedError | None = None
        self.too_large = False

    def write(self, fragment: bytes) -> int:  # type: ignore[override]
        """Keep the next fragment of the data set, if there is room for it."""
        if self._refusal or self.too_large:
            return 0
        try:
            if not self._held:
                self._memory.capacity.admit()
            self._memory.hold(len(fragment))
        except OverloadedError as error:
            self._refusal = error
            self.discard()
            return 0
        self._held += len(fragment)
        super().write(fragment)
        if self._held > self._max_bytes:
            # The start is kept, so that the instance's study can be listed as not assessed.
            self.too_large = True
            self.truncate(MIB)
            self._memory.release(self._held - MIB)
            self._held = MIB
        return len(fragment)

    def content(self) -> bytes:
        """Return the file, or raise OverloadedError if there was no room for it."""
        if self._refusal:
            raise self._refusal
        return self.getvalue()

    def discard(self) -> None:
        """Drop the file, and give its memory back."""
        self.close()
        self._memory.release(self._held)
        self._held = 0


@cache
def _file_header(syntax: uid.UID) -> bytes:
    """Return the preamble and the least file meta information that makes a data set a file (PS3.10 7.1)."""
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength = 0
    meta.TransferSyntaxUID = syntax
    header = DicomBytesIO()
    header.write(bytes(128) + b"DICM")
    write_file_meta_info(header, meta, enforce_standard=False)
    return header.getvalue()
