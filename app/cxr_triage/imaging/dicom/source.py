"""A file for pydicom to read that bounds the work, and inflates no more than is asked for."""

import os
import zlib

from cxr_triage.errors import FilmTooLargeError
from cxr_triage.imaging.limits import check_bytes, too_large

_MAX_READS = 100_000
_MAX_INFLATED_HEADER = 32 * 2**20


class Source:
    def __init__(self, content: bytes | memoryview, *, deflated: bool = False) -> None:
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS) if deflated else None
        self._packed, self._data = (content, memoryview(b"")) if deflated else (b"", memoryview(content))
        self._position = self._reads = 0
        self.cut_short = False
        """Whether the data ended in the middle of a read."""
        self.refusal: FilmTooLargeError | None = None
        """Kept because pydicom replaces some exceptions with its own."""

    def view(self, count: int) -> memoryview:
        """The next bytes, not copied. There are fewer at the end of the data."""
        start, end = self._position, self._position + count
        if self._inflater and not self._inflater.eof and self._packed and end > len(self._data):
            check_bytes(end)
            more = self._inflater.decompress(self._packed, max(end - len(self._data), min(end, 2**24), 2**16))
            self._packed = self._inflater.unconsumed_tail
            self._data = memoryview(b"".join([self._data, more]))
        data = self._data[start:end]
        self._position += len(data)
        return data

    def rest(self) -> memoryview:
        """What is left of a file that is not deflated."""
        return self._data[self._position :]

    def read(self, count: int) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS or (self._inflater and self._position + count > _MAX_INFLATED_HEADER):
            self.refusal = too_large("its DICOM header is past the limit")
            raise self.refusal
        data = self.view(count)
        stream_is_open = self._inflater is not None and not self._inflater.eof
        self.cut_short |= len(data) < count and (len(data) > 0 or stream_is_open)
        return bytes(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def tell(self) -> int:
        return self._position
