"""The parts of a DICOM file (PS3.10 7), with or without its preamble and file meta information."""

import logging
import re
import warnings
from dataclasses import dataclass
from typing import BinaryIO, cast

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR

from cxr_triage.imaging.dicom.source import Source
from cxr_triage.imaging.refusals import truncated

# pydicom quotes the values that it finds fault with, and those may name a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").disabled = True

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM, END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"

_PIXEL_DATA = 0x7FE00010
_PREFIX = re.compile(rb"(.{128})?DICM", re.DOTALL)
_FIRST_TAG = re.compile(rb"[\x02\x08]\x00.\x00|\x00\x08\x00.[A-Z]{2}", re.DOTALL)
_MAX_PARSED_BYTES = 2**20
_COST_OF_ITEM = 200  # An item takes as long to parse as this many bytes of elements.


@dataclass(frozen=True)
class PixelData:
    source: Source
    start: int
    length: int
    vr: str | None
    syntax: uid.UID


def is_dicom(content: bytes) -> bool:
    return bool(_PREFIX.match(content) or _FIRST_TAG.match(content))


class DicomFile:
    """Reads up to the pixels. No attribute of `header` can raise later: malformed ones are dropped."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        prefix = _PREFIX.match(content)
        self._source = Source(memoryview(content)[prefix.end() if prefix else 0 :])
        self._budget = _MAX_PARSED_BYTES
        self._pixels: tuple[int, str | None, int] | None = None
        try:
            self.header = self._read()
        except Exception:
            if self._source.refusal or self._source.cut_short or not self._source.view(1):
                raise self._source.refusal or truncated() from None
            raise
        self.cut_short = self._source.cut_short or not self.header
        self.pixel_data = None
        if self._pixels:
            position, vr, length = self._pixels
            syntax = self.header.file_meta.TransferSyntaxUID
            self.pixel_data = PixelData(self._source, position, length, vr, syntax)

    def stored_bytes(self, keyword: str) -> bytes:
        """Return a top-level attribute's value as the file holds it, with padding. It is empty if absent."""
        raw = self._stored.get(Tag(keyword)) if keyword in self.header else None
        return (raw.value or b"") if isinstance(raw, RawDataElement) else b""

    def _read(self) -> Dataset:
        meta = read_dataset(self._file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
        self._parse(meta)
        syntax = uid.UID(str(meta.get("TransferSyntaxUID") or _guess_syntax(self._source.rest())))
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            self._source = Source(self._source.rest(), deflated=True)
        implicit, little_endian = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
        header = read_dataset(self._file, implicit, little_endian, stop_when=self._at_pixels)
        self._stored = dict(header.items())
        self._parse(header)
        header.file_meta = FileMetaDataset(meta)
        header.file_meta.add_new("TransferSyntaxUID", "UI", syntax)
        return header

    @property
    def _file(self) -> BinaryIO:
        return cast(BinaryIO, self._source)

    def _at_pixels(self, tag: BaseTag, vr: str | None, length: int) -> bool:
        if tag == _PIXEL_DATA:
            self._pixels = self._source.tell(), vr, length
        return self._pixels is not None

    def _parse(self, dataset: Dataset) -> None:
        """pydicom parses a value when it is first read. Read them all now, and drop what is of no use."""
        for tag in sorted(dataset.keys()):
            element = self._element(dataset, tag)
            if element is None:
                del dataset[tag]
            elif element.VR == "SQ":
                for item in element.value:
                    self._parse(item)

    def _element(self, dataset: Dataset, tag: BaseTag) -> DataElement | None:
        raw = dataset.get_item(tag, keep_deferred=True)
        encoded = b""
        if isinstance(raw, RawDataElement):
            encoded = raw.value or b""
            if len(encoded) < raw.length < UNDEFINED_LENGTH:
                self._source.cut_short = True
                return None
        cost = len(encoded) + _COST_OF_ITEM * encoded.count(ITEM)
        if not dictionary_has_tag(tag) or cost > self._budget:
            return None
        self._budget -= cost
        try:
            element = dataset[tag]
        except Exception:
            return None
        return element if _kind(element.VR) == _kind(dictionary_VR(tag)) else None


def _kind(vr: str) -> str:
    return "text" if vr in STR_VR else "items" if vr == "SQ" else "binary"


def _guess_syntax(start: memoryview) -> uid.UID:
    """From the first element, whose group is low, and which shows its VR if that is explicit."""
    if not bytes(start[4:6]).isupper() or not bytes(start[4:6]).isalpha():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRBigEndian if start[0] < start[1] else uid.ExplicitVRLittleEndian
