"""Pixel Data becomes stored values (PS3.5 8), in one channel: colour comes as its luma.

We do not call `pydicom.pixels`, which chooses the codec by the transfer syntax, though senders mislabel it.
It also cannot check a stream's own size before decoding it, or stop early in JPEG 2000.
"""

import io
import struct
from contextlib import suppress

import imagecodecs
import numpy as np
from pydicom import encaps, uid

from cxr_triage.errors import FilmError
from cxr_triage.imaging import jpeg, jpeg2000
from cxr_triage.imaging.dicom.file import ITEM, UNDEFINED_LENGTH, DicomFile, PixelData
from cxr_triage.imaging.dicom.header import Tags
from cxr_triage.imaging.film import Samples
from cxr_triage.imaging.refusals import (
    MAX_PARTS,
    check_bytes,
    check_size,
    corrupt,
    multi_frame,
    too_many_parts,
    truncated,
    unsupported,
)
from cxr_triage.imaging.windowing import luma

_ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
_SYNTAXES = {
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    *uid.RLETransferSyntaxes,
    _ENCAPSULATED_UNCOMPRESSED,
    *(f"1.2.840.10008.1.2.4.{retired}" for retired in (53, 55)),  # Progressive JPEG.
}
_LOSSLESS_JPEG_2000 = {uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL}
_CODESTREAMS = (jpeg.SIGNATURE, jpeg2000.SIGNATURE, jpeg2000.JP2_SIGNATURE)


class PixelLayout:
    """The attributes of the Image Pixel module (PS3.3 C.7.6.3), checked against the limits."""

    def __init__(self, tags: Tags) -> None:
        self.shape = (tags.integer("Rows", 0), tags.integer("Columns", 0))
        self.pixels = self.shape[0] * self.shape[1]
        self.samples = tags.integer("SamplesPerPixel", 1)
        self.allocated = tags.integer("BitsAllocated", 0)
        check_size(*self.shape, samples=self.samples, bits=self.allocated)
        if self.samples not in (1, 3):
            raise unsupported("number of samples per pixel")
        self.stored = tags.integer("BitsStored", 0) or self.allocated
        self.high_bit = tags.integer("HighBit", 0)
        self.signed = self.samples == 1 and tags.integer("PixelRepresentation", 0) == 1
        self.planar = tags.integer("PlanarConfiguration", 0) == 1
        self.photometric = tags.text("PhotometricInterpretation")
        # Palette indices and padding mean nothing once they are averaged with their neighbours.
        self.exact = self.photometric == "PALETTECOLOR" or bool(tags.integer("PixelPaddingValue", 0))

    @property
    def cell_bytes(self) -> int:
        """The bytes that one uncompressed sample takes."""
        if self.allocated not in (8, 16, 32):
            raise unsupported("number of bits allocated")
        return self.allocated // 8


def stored_values(file: DicomFile, tags: Tags) -> Samples:
    """Decode the file's one frame. A large JPEG 2000 frame may come at a fraction of its size."""
    pixel_data = file.pixel_data
    assert pixel_data
    if pixel_data.syntax not in _SYNTAXES:
        raise unsupported("DICOM transfer syntax")
    layout = PixelLayout(tags)
    # Some writers give encapsulated data a length, as if it were native.
    is_native = pixel_data.syntax in uid.UncompressedTransferSyntaxes
    has_items = not is_native and file.content.startswith(ITEM, pixel_data.start)
    if pixel_data.length == UNDEFINED_LENGTH or has_items:
        values = _encapsulated(file.content, pixel_data, layout)
    else:
        values = _native(pixel_data, layout)
    if values.ndim == 2:
        return values
    has_luma = layout.photometric.startswith(("YBRFULL", "YBRPARTIAL"))
    return np.ascontiguousarray(values[..., 0]) if has_luma else luma(values)


def _encapsulated(content: bytes, pixel_data: PixelData, layout: PixelLayout) -> Samples:
    """Decode data that comes in fragments (PS3.5 A.4).

    Writers leave out or damage the delimiter after the last one, so the codec must find out if any is lost.
    """
    buffer = io.BytesIO(content)
    buffer.seek(pixel_data.start)
    try:
        frame = _join_fragments(buffer)
        if pixel_data.syntax == uid.RLELossless:
            return _run_length(frame, layout)
        if pixel_data.syntax == _ENCAPSULATED_UNCOMPRESSED:
            return _arrange(memoryview(frame), layout, "<")
        return _compressed(frame, layout, pixel_data.syntax)
    except Exception as error:
        is_undecodable = not isinstance(error, FilmError) or error.code == "corrupt_file"
        if is_undecodable and buffer.tell() == len(content):
            raise truncated() from None
        raise


def _join_fragments(buffer: io.BytesIO) -> bytes:
    """Join the items that follow the offset table. They end at the first thing that is not an item."""
    items: list[bytes] = []
    with suppress(ValueError):
        for item in encaps.generate_fragments(buffer):
            items.append(item)
            if len(items) > MAX_PARTS:
                raise too_many_parts()
    first, *others = items if items[0].startswith(_CODESTREAMS) else items[1:]  # Some have no offset table.
    if any(other[:4] == first[:4] for other in others):
        raise multi_frame()
    return b"".join([first, *others])


def _native(pixel_data: PixelData, layout: PixelLayout) -> Samples:
    """View uncompressed pixels where they lie in the file."""
    whole = layout.pixels * layout.samples * layout.cell_bytes
    check_bytes(pixel_data.length)
    if pixel_data.length > max(2 * whole - 1, whole + 1):
        raise corrupt("it holds far more pixel data than its header describes")
    data = pixel_data.reader.view(pixel_data.start, pixel_data.length)
    if len(data) < min(pixel_data.length, whole):
        raise truncated()
    big_endian = pixel_data.syntax == uid.ExplicitVRBigEndian
    if big_endian and pixel_data.vr == "OW" and layout.cell_bytes == 1:  # Pairs of pixels are swapped.
        data = np.frombuffer(data, np.uint16).byteswap().view(np.uint8).data
    return _arrange(data, layout, ">" if big_endian else "<")


def _arrange(data: memoryview, layout: PixelLayout, byte_order: str) -> Samples:
    """Shape uncompressed bytes into rows, columns and channels."""
    size = layout.cell_bytes
    halved_chroma = layout.photometric.endswith("422") and len(data) < 3 * layout.pixels * size
    count = layout.pixels * (2 if halved_chroma else layout.samples)
    if len(data) < count * size:
        raise truncated()
    cells = np.frombuffer(data, f"{byte_order}u{size}", count).astype(f"u{size}", copy=False)
    if halved_chroma:  # Each pair of pixels is Y, Y, Cb, Cr.
        return cells.reshape(-1, 4)[:, :2].reshape(layout.shape)
    return _unpack(_channels_last(cells, layout, planar=layout.planar), layout, high_bit=layout.high_bit)


def _run_length(frame: bytes, layout: PixelLayout) -> Samples:
    """Decode RLE: each byte of each channel is a PackBits segment, the most significant first (Annex G).

    `imagecodecs.dicomrle_decode` runs the segments together, so one that a writer padded shifts all the rest.
    """
    size = layout.cell_bytes
    count, *starts = struct.unpack_from("<16I", frame)
    if count != layout.samples * size:
        raise corrupt("its RLE segments do not match its header")
    cells = np.empty((layout.samples, layout.pixels, size), np.uint8)
    for index, (start, end) in enumerate(zip(starts, [*starts[1:count], len(frame)], strict=False)):
        segment = imagecodecs.packbits_decode(frame[start:end], out=layout.pixels + 128)
        if len(segment) < layout.pixels:
            raise truncated()
        cells[index // size, :, -1 - index % size] = np.frombuffer(segment, np.uint8, layout.pixels)
    picture = _channels_last(cells.view(f"<u{size}"), layout, planar=True)
    return _unpack(picture, layout, high_bit=layout.high_bit)


def _compressed(frame: bytes, layout: PixelLayout, syntax: uid.UID) -> Samples:
    """Decode a frame of the JPEG family, whose codec is told by its content."""
    if not frame.startswith(_CODESTREAMS):
        raise corrupt("its pixel data is in no known compression")
    stream = jpeg.Jpeg(frame) if frame.startswith(jpeg.SIGNATURE) else jpeg2000.Jpeg2000(frame)
    if stream.shape != layout.shape:
        raise corrupt("its header and its compressed data disagree on the size of the picture")
    if isinstance(stream, jpeg2000.Jpeg2000):
        return _jpeg_2000(stream, layout, lossless=syntax in _LOSSLESS_JPEG_2000)
    # A lossy codec may overshoot Bits Stored, and masking would wrap white round to black.
    return _unpack(stream.decode(), layout) if stream.lossless or layout.signed else stream.decode()


def _jpeg_2000(stream: jpeg2000.Jpeg2000, layout: PixelLayout, *, lossless: bool) -> Samples:
    """Decode JPEG 2000, in full if it holds more than pixel values: only exact cells can be masked."""
    if stream.signed != layout.signed:
        return _unpack(stream.decode(exact=True), layout)
    values = stream.decode(exact=layout.exact)
    if stream.bits <= layout.stored:
        return values
    is_whole = values.shape[:2] == layout.shape
    if (lossless and is_whole) or _has_stray_bits(values, layout):
        return _unpack(values if is_whole else stream.decode(exact=True), layout)
    return values


def _has_stray_bits(values: Samples, layout: PixelLayout) -> bool:
    """Tell bits above Bits Stored, such as an overlay's, from a wavelet's overshoot at a few sharp edges."""
    top = 2.0 ** (layout.stored - layout.signed)
    sizes = np.abs(values, dtype=np.float32)
    return bool(sizes.max() >= 2 * top or np.mean(sizes > top * 17 / 16) > 0.001)


def _channels_last(cells: Samples, layout: PixelLayout, *, planar: bool) -> Samples:
    if layout.samples == 1:
        return cells.reshape(layout.shape)
    return np.moveaxis(cells.reshape(3, *layout.shape), 0, -1) if planar else cells.reshape(*layout.shape, 3)


def _unpack(cells: Samples, layout: PixelLayout, *, high_bit: int = 0) -> Samples:
    """Drop the bits of each cell that are no part of its value, and extend the sign (PS3.5 8.1.1)."""
    width = 8 * cells.itemsize
    bits = min(layout.stored, width)
    top = min(max(high_bit + 1, bits), width)
    cells = cells.view(f"{'i' if layout.signed else 'u'}{cells.itemsize}")
    if top == bits and not layout.signed and int(cells.max()) < 2**bits:
        return cells
    return np.asarray(cells << (width - top) >> (width - bits))
