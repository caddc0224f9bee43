"""The parts of a DICOM file (PS3.10 7), with or without its preamble and file meta information.

pydicom parses the elements. We do not call its `dcmread`, which inflates a deflated file whole, sets no limit
on the work, and leaves a malformed value to raise an error in whichever code first reads it.
"""

import logging
import os
import re
import warnings
import zlib
from dataclasses import dataclass
from typing import BinaryIO, cast

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.charset import default_encoding
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import read_dataset, read_sequence
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, STR_VR

from cxr_triage.errors import FilmTooLargeError
from cxr_triage.imaging.refusals import check_bytes, too_large, truncated

# pydicom quotes the values that it finds fault with, and those may name a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").disabled = True

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM = b"\xfe\xff\x00\xe0"

_END_OF_ITEM = (b"\xfe\xff\x0d\xe0", b"\xff\xfe\xe0\x0d")
_PIXEL_DATA = 0x7FE00010
_PREFIX = re.compile(rb"(.{128})?DICM", re.DOTALL)
_FIRST_TAG = re.compile(rb"[\x02\x08]\x00.\x00|\x00\x08\x00.[A-Z]{2}", re.DOTALL)
_OPEN_UN_SEQUENCE = b"UN\0\0\xff\xff\xff\xff\xfe\xff"  # The VR, an undefined length, a little-endian tag.
_ESCAPE_TO_IR_58 = "\x1b$)A"

_MAX_READS = 100_000
_MAX_INFLATED_HEADER = 32 * 2**20
_MAX_PARSED_BYTES = 2**20
_COST_OF_ITEM = 200  # An item takes as long to parse as this many bytes of elements.


class BoundedReader:
    """A file for pydicom to read that limits the work, and inflates no more than is asked for."""

    def __init__(self, content: memoryview, *, deflated: bool = False) -> None:
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS) if deflated else None
        self._packed: bytes | memoryview = content if deflated else b""
        self._data = memoryview(b"") if deflated else content
        self._position = 0
        self._reads = 0
        self.big_endian = False
        self.cut_short = False
        """Whether the data ended in the middle of a read."""
        self.refusal: FilmTooLargeError | None = None
        """The limit that was passed, kept because pydicom replaces some exceptions with its own."""

    def view(self, start: int, count: int) -> memoryview:
        """Return `count` bytes from `start`, without a copy. There are fewer at the end of the data."""
        end = start + count
        if self._inflater and not self._inflater.eof and self._packed and end > len(self._data):
            check_bytes(end)
            more = self._inflater.decompress(self._packed, max(end - len(self._data), min(end, 2**24), 2**16))
            self._packed = self._inflater.unconsumed_tail
            self._data = memoryview(b"".join([self._data, more]))
        return self._data[start:end]

    def read(self, count: int) -> bytes:
        """Return the next bytes of the header, or raise `refusal` if it has grown past a limit."""
        self._reads += 1
        if self._reads > _MAX_READS or (self._inflater and self._position + count > _MAX_INFLATED_HEADER):
            self.refusal = too_large("its DICOM header is past the limit")
            raise self.refusal
        start = self._position
        data = self.view(start, count)
        self._position += len(data)
        stream_is_open = self._inflater is not None and not self._inflater.eof
        self.cut_short |= len(data) < count and (len(data) > 0 or stream_is_open)
        if self.big_endian and count == 4 and self._data[start - 4 : start + 6] == _OPEN_UN_SEQUENCE:
            return self._measure_sequence().to_bytes(4)
        return bytes(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to `offset`, counted from the start or from the present position."""
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def tell(self) -> int:
        """Return the present position."""
        return self._position

    def _measure_sequence(self) -> int:
        """Find the length of a UN sequence in a big-endian file, so that pydicom takes it as plain bytes.

        Its items are little endian (PS3.5 6.2.2), and pydicom would lose its place in them.
        """
        start = self._position
        self.big_endian = False
        read_sequence(cast(BinaryIO, self), True, True, UNDEFINED_LENGTH, default_encoding)
        self.big_endian = True
        length = self._position - start
        self._position = start
        return length


@dataclass(frozen=True)
class PixelData:
    """Where the value of the Pixel Data element lies, and how it is encoded."""

    reader: BoundedReader
    start: int
    length: int
    vr: str | None
    syntax: uid.UID


def is_dicom(content: bytes) -> bool:
    """Say whether a file starts with the DICOM prefix, or with what looks like a dataset's first element."""
    return bool(_PREFIX.match(content) or _FIRST_TAG.match(content))


class DicomFile:
    """A DICOM file that has been read up to its pixels.

    `header` has the standard attributes. None of them can raise an error later: malformed ones are dropped.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.pixel_data: PixelData | None = None
        self._reader = BoundedReader(memoryview(content))
        self._reader.seek(prefix.end() if (prefix := _PREFIX.match(content)) else 0)
        self._budget = _MAX_PARSED_BYTES
        try:
            meta = self._read_file_meta()
            self.header = self._read_dataset(meta.TransferSyntaxUID)
            self._stored = dict(self.header.items())
            self._convert(self.header)
        except Exception:
            reader = self._reader
            if reader.refusal or reader.cut_short or not reader.view(reader.tell(), 1):
                raise reader.refusal or truncated() from None
            raise
        self.header.file_meta = meta
        self.cut_short = self._reader.cut_short or not self.header

    def stored_bytes(self, keyword: str) -> bytes:
        """Return a top-level attribute's value as the file holds it, with padding. It is empty if absent."""
        raw = self._stored.get(Tag(keyword)) if keyword in self.header else None
        return (raw.value or b"") if isinstance(raw, RawDataElement) else b""

    def _read_file_meta(self) -> FileMetaDataset:
        """Read group 2, and add the transfer syntax if the file does not name it."""
        file = cast(BinaryIO, self._reader)
        group = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
        self._convert(group)
        syntax = group.get("TransferSyntaxUID") or _guess_syntax(bytes(self._reader.view(file.tell(), 6)))
        meta = FileMetaDataset(group)
        meta.add_new("TransferSyntaxUID", "UI", uid.UID(str(syntax)))
        return meta

    def _read_dataset(self, syntax: uid.UID) -> Dataset:
        """Read the elements that come before the pixels, and note where those are."""
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            self._reader = BoundedReader(memoryview(self.content)[self._reader.tell() :], deflated=True)
        reader = self._reader
        reader.big_endian = syntax == uid.ExplicitVRBigEndian

        def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
            if tag == _PIXEL_DATA:
                self.pixel_data = PixelData(reader, reader.tell(), length, vr, syntax)
            return self.pixel_data is not None

        def read_on() -> Dataset:
            implicit = syntax == uid.ImplicitVRLittleEndian
            return read_dataset(cast(BinaryIO, reader), implicit, not reader.big_endian, stop_when=at_pixels)

        header = read_on()
        # pydicom takes an item delimiter that belongs to no item for the end of the file.
        while not self.pixel_data and reader.view(reader.tell() - 8, 4) in _END_OF_ITEM:
            if not reader.view(reader.tell(), 1):
                break
            header.update(read_on())
        return header

    def _convert(self, dataset: Dataset) -> None:
        """Convert every value now, which pydicom would do on first use, and drop what is of no use."""
        for tag in sorted(dataset.keys()):
            element = self._element(dataset, tag)
            if element is None:
                del dataset[tag]
            elif element.VR == "SQ":
                for item in element.value:
                    self._convert(item)

    def _element(self, dataset: Dataset, tag: BaseTag) -> DataElement | None:
        """Convert one value. Return None if it is private, malformed, cut short or past the budget."""
        raw = dataset.get_item(tag, keep_deferred=True)
        encoded = b""
        if isinstance(raw, RawDataElement):
            encoded = raw.value or b""
            if len(encoded) < raw.length < UNDEFINED_LENGTH:
                self._reader.cut_short = True
                return None
        cost = len(encoded) + _COST_OF_ITEM * encoded.count(ITEM)
        if not dictionary_has_tag(tag) or cost > self._budget:
            return None
        self._budget -= cost
        vr = dictionary_VR(tag)
        if isinstance(raw, RawDataElement):
            if vr in ("DS", "IS") and b"," in encoded:  # The writer used its locale's decimal comma.
                dataset[tag] = raw._replace(value=encoded.replace(b",", b"."))
            elif raw.VR == "UN" and encoded.startswith(ITEM):
                dataset[tag] = raw._replace(is_implicit_VR=True, is_little_endian=True)
        try:
            element = dataset[tag]
            if element.VR in CUSTOMIZABLE_CHARSET_VR and _ESCAPE_TO_IR_58.encode() in encoded:
                _drop_escapes(element)
        except Exception:
            return None
        return element if _kind(element.VR) == _kind(vr) else None


def _drop_escapes(element: DataElement) -> None:
    """Remove the escape sequence that pydicom 3.0 leaves in text that it decodes from ISO 2022 IR 58."""
    values = element.value if element.VM > 1 else [element.value]
    element.value = "\\".join(map(str, values)).replace(_ESCAPE_TO_IR_58, "")


def _kind(vr: str) -> str:
    return "text" if vr in STR_VR else "items" if vr == "SQ" else "binary"


def _guess_syntax(start: bytes) -> uid.UID:
    """Tell the syntax from the first element, whose group is low and which shows its VR if it is explicit."""
    if not start[4:].isupper() or not start[4:].isalpha():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRBigEndian if start[0] < start[1] else uid.ExplicitVRLittleEndian
