"""Pixel Data to stored values (PS3.5 8), in one channel: colour comes as its luma."""

import struct

import imagecodecs
import numpy as np
from pydicom import uid

from cxr_triage.imaging import jpeg, jpeg2000
from cxr_triage.imaging.dicom.file import END_OF_ITEMS, ITEM, UNDEFINED_LENGTH, PixelData
from cxr_triage.imaging.dicom.tags import Tags
from cxr_triage.imaging.film import Samples
from cxr_triage.imaging.limits import MAX_PARTS, check_bytes, check_size, too_many_parts
from cxr_triage.imaging.refusals import corrupt, multi_frame, truncated, unsupported
from cxr_triage.imaging.tones import luma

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


class Layout:
    """The Image Pixel module (PS3.3 C.7.6.3)."""

    def __init__(self, tags: Tags) -> None:
        self.shape = tags.integer("Rows", 0), tags.integer("Columns", 0)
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
        if self.allocated not in (8, 16, 32):
            raise unsupported("number of bits allocated")
        return self.allocated // 8


def stored_values(pixel_data: PixelData, tags: Tags) -> Samples:
    if pixel_data.syntax not in _SYNTAXES:
        raise unsupported("DICOM transfer syntax")
    layout = Layout(tags)
    pixel_data.source.seek(pixel_data.start)
    if pixel_data.length != UNDEFINED_LENGTH:
        values = _native(pixel_data, layout)
    elif pixel_data.syntax == uid.RLELossless:
        values = _run_length(_frame(pixel_data), layout)
    elif pixel_data.syntax == _ENCAPSULATED_UNCOMPRESSED:
        values = _arrange(memoryview(_frame(pixel_data)), layout, "<")
    else:
        values = _compressed(_frame(pixel_data), layout)
    if values.ndim == 2:
        return values
    has_luma = layout.photometric.startswith(("YBRFULL", "YBRPARTIAL"))
    return np.ascontiguousarray(values[..., 0]) if has_luma else luma(values)


def _native(pixel_data: PixelData, layout: Layout) -> Samples:
    whole = layout.shape[0] * layout.shape[1] * layout.samples * layout.cell_bytes
    check_bytes(pixel_data.length)
    if pixel_data.length > max(2 * whole - 1, whole + 1):
        raise corrupt("it holds far more pixel data than its header describes")
    data = pixel_data.source.view(pixel_data.length)
    if len(data) < min(pixel_data.length, whole):
        raise truncated()
    big_endian = pixel_data.syntax == uid.ExplicitVRBigEndian
    if big_endian and pixel_data.vr == "OW" and layout.cell_bytes == 1:  # Pairs of pixels are swapped.
        data = np.frombuffer(data, np.uint16).byteswap().view(np.uint8).data
    return _arrange(data, layout, ">" if big_endian else "<")


def _arrange(data: memoryview, layout: Layout, byte_order: str) -> Samples:
    size, pixels = layout.cell_bytes, layout.shape[0] * layout.shape[1]
    halved_chroma = layout.photometric.endswith("422") and len(data) < 3 * pixels * size
    count = pixels * (2 if halved_chroma else layout.samples)
    if len(data) < count * size:
        raise truncated()
    cells = np.frombuffer(data, f"{byte_order}u{size}", count).astype(f"u{size}", copy=False)
    if halved_chroma:  # Each pair of pixels is Y, Y, Cb, Cr.
        return cells.reshape(-1, 4)[:, :2].reshape(layout.shape)
    return _unpack(_channels_last(cells, layout, planar=layout.planar), layout, high_bit=layout.high_bit)


def _run_length(frame: bytes, layout: Layout) -> Samples:
    """Each byte of each channel is a PackBits segment, the most significant first (PS3.5 Annex G)."""
    size, pixels = layout.cell_bytes, layout.shape[0] * layout.shape[1]
    count, *starts = struct.unpack_from("<16I", frame)
    if count != layout.samples * size:
        raise corrupt("its RLE segments do not match its header")
    cells = np.empty((layout.samples, pixels, size), np.uint8)
    for index, (start, end) in enumerate(zip(starts, [*starts[1:count], len(frame)], strict=False)):
        segment = imagecodecs.packbits_decode(frame[start:end], out=pixels + 128)
        if len(segment) < pixels:
            raise truncated()
        cells[index // size, :, -1 - index % size] = np.frombuffer(segment, np.uint8, pixels)
    return _unpack(
        _channels_last(cells.view(f"<u{size}"), layout, planar=True), layout, high_bit=layout.high_bit
    )


def _compressed(frame: bytes, layout: Layout) -> Samples:
    """The codec is told by content, since senders mislabel it."""
    stream: jpeg.Jpeg | jpeg2000.Jpeg2000
    if frame.startswith(jpeg.SIGNATURE):
        stream = jpeg.Jpeg(frame)
    elif frame.startswith((jpeg2000.SIGNATURE, jpeg2000.JP2_SIGNATURE)):
        stream = jpeg2000.Jpeg2000(frame)
    else:
        raise corrupt("its pixel data is in no known compression")
    if stream.shape != layout.shape:
        raise corrupt("its header and its compressed data disagree on the size of the picture")
    if isinstance(stream, jpeg.Jpeg):
        values = stream.decode()
        is_cells = stream.lossless or layout.signed
    else:
        is_cells = stream.signed != layout.signed
        values = stream.decode(exact=layout.exact or is_cells)
    # A lossy codec may overshoot Bits Stored, and masking would wrap white round to black.
    return _unpack(values, layout) if is_cells else values


def _frame(pixel_data: PixelData) -> bytes:
    """The fragments that follow the offset table, joined (PS3.5 A.4)."""
    items: list[memoryview] = []
    while (head := pixel_data.source.view(8))[:4] != END_OF_ITEMS:
        if len(head) == 8 and head[:4] != ITEM:
            raise corrupt("its pixel data is out of order")
        length = int.from_bytes(head[4:], "little")
        items.append(pixel_data.source.view(length))
        if len(head) < 8 or len(items[-1]) < length:
            raise truncated()
        if len(items) > MAX_PARTS:
            raise too_many_parts()
    _, first, *others = items
    if any(other[:4] == first[:4] for other in others):
        raise multi_frame()
    return b"".join([first, *others])


def _channels_last(cells: Samples, layout: Layout, *, planar: bool) -> Samples:
    if layout.samples == 1:
        return cells.reshape(layout.shape)
    return np.moveaxis(cells.reshape(3, *layout.shape), 0, -1) if planar else cells.reshape(*layout.shape, 3)


def _unpack(cells: Samples, layout: Layout, *, high_bit: int = 0) -> Samples:
    """Drop the bits of each cell that are no part of its value, and extend the sign (PS3.5 8.1.1)."""
    width = 8 * cells.itemsize
    bits = min(layout.stored, width)
    top = min(max(high_bit + 1, bits), width)
    cells = cells.view(f"{'i' if layout.signed else 'u'}{cells.itemsize}")
    if top == bits and not layout.signed and int(cells.max()) < 2**bits:
        return cells
    return np.asarray(cells << (width - top) >> (width - bits))
