"""The reader for PNG of every depth and colour type.

libpng decodes the picture, but we choose the chunks that it gets and inflate them for it. Left alone, it
inflates any amount of data that follows the picture: about two seconds for each MiB of such a file. Pillow
stops in time, but takes half as long again over an 8-bit film and drops half the bits of 16-bit colour.
"""

import struct
from collections import defaultdict

import cv2
import imagecodecs
import numpy as np

from cxr_triage.imaging.film import Grey, Samples, fit
from cxr_triage.imaging.refusals import MAX_PARTS, check_size, corrupt, multi_frame, too_many_parts, truncated
from cxr_triage.imaging.windowing import luma, to_grey

SIGNATURE = b"\x89PNG\r\n\x1a\n"

type _Chunks = dict[bytes, bytes | bytearray]

_CHECKED = (b"IHDR", b"PLTE")  # The compressed rows carry a checksum of their own.
_PALETTE = 3
_SAMPLES_BY_COLOUR_TYPE = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}
_MAX_COPIED_BYTES = 32 * 2**20


def read_png(content: bytes) -> tuple[Grey, bytes]:
    """Return a PNG file's picture and its Exif data, which may be empty."""
    chunks = _split(content)
    width, height, bits, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    samples = _SAMPLES_BY_COLOUR_TYPE[colour_type]
    check_size(height, width, samples=samples, bits=bits)
    if int.from_bytes(chunks[b"acTL"][:4]) > 1:
        raise multi_frame()
    room = height * (width * samples * bits // 8 + 8) + 64  # With filter bytes, for interlaced rows too.
    chunks[b"IDAT"] = _checked_rows(chunks, room)
    needed = [b"IHDR", b"PLTE", b"tRNS", b"IDAT"] if colour_type == _PALETTE else [b"IHDR", b"IDAT"]
    parts = [part for kind in needed if chunks[kind] for part in _pack(kind, chunks[kind])]
    picture = imagecodecs.png_decode(b"".join([SIGNATURE, *parts, *_pack(b"IEND", b"")]))
    return _flatten(picture), bytes(chunks[b"eXIf"])


def _split(content: bytes) -> _Chunks:
    """Join the data of each kind of chunk. A kind that is absent reads as empty."""
    chunks: _Chunks = defaultdict(bytearray)
    view = memoryview(content)
    position = len(SIGNATURE)
    for _ in range(MAX_PARTS):
        kind = content[position + 4 : position + 8]
        if kind == b"IEND":
            chunks[kind] = b""
            return chunks
        if chunks[b"IDAT"] and (len(kind) < 4 or not kind.isalpha()):
            return chunks  # The end chunk is missing or damaged, but the picture may well be whole.
        end = position + 12 + int.from_bytes(view[position : position + 4])
        if end > len(content):
            raise truncated()
        checksum = int.from_bytes(view[end - 4 : end])
        if kind in _CHECKED and imagecodecs.deflate_crc32(content[position + 4 : end - 4]) != checksum:
            raise corrupt("a checksum does not match")
        chunks[kind] += view[position + 8 : end - 4]
        position = end
    raise too_many_parts()


def _checked_rows(chunks: _Chunks, room: int) -> bytes | bytearray:
    """Return the picture's zlib stream, once it is known to be whole and to fit in `room` bytes."""
    try:
        rows = imagecodecs.deflate_decode(chunks[b"IDAT"], out=np.empty(room, np.uint8).data)
    except imagecodecs.DeflateError:
        if b"IEND" in chunks:
            raise
        raise truncated() from None
    # Passing the rows on uncompressed saves inflating them twice, but copies them.
    return bytes(imagecodecs.deflate_encode(rows, 0)) if len(rows) <= _MAX_COPIED_BYTES else chunks[b"IDAT"]


def _pack(kind: bytes, data: bytes | bytearray) -> list[bytes | bytearray]:
    checksum = imagecodecs.deflate_crc32(data, imagecodecs.deflate_crc32(kind))
    return [len(data).to_bytes(4), kind, data, checksum.to_bytes(4)]


def _flatten(picture: Samples) -> Grey:
    """Reduce a picture to a film's greys. What is transparent shows black, unless all of it is equally so."""
    if picture.ndim == 2:
        return fit(to_grey(picture))
    channels = picture.shape[2]
    grey = fit(to_grey(luma(picture) if channels > 2 else cv2.extractChannel(picture, 0)))
    if channels == 3:
        return grey
    alpha = cv2.extractChannel(picture, channels - 1)
    if alpha.min() == alpha.max():
        return grey
    opaque = 256**alpha.itemsize - 1
    return np.asarray(cv2.multiply(grey, fit(alpha), scale=1 / opaque, dtype=cv2.CV_8U), np.uint8)
