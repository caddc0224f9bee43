"""PNG of every depth and colour type."""

import struct
from collections import defaultdict

import cv2
import imagecodecs
import numpy as np

from cxr_triage.imaging.exif import upright
from cxr_triage.imaging.film import Grey, Samples, fit
from cxr_triage.imaging.limits import MAX_PARTS, check_size, too_many_parts
from cxr_triage.imaging.refusals import corrupt, multi_frame, truncated
from cxr_triage.imaging.tones import luma, plain_grey

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHECKED = b"IHDR", b"PLTE"  # The compressed rows carry a checksum of their own.
_PALETTE = 3
_SAMPLES_BY_COLOUR_TYPE = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}


def read_png(content: bytes) -> Grey:
    """libpng gets only the chunks that make the picture, already inflated, as it would inflate any amount."""
    chunks = _chunks(content)
    width, height, bits, colour_type = struct.unpack_from(">IIBB", chunks[b"IHDR"])
    samples = _SAMPLES_BY_COLOUR_TYPE[colour_type]
    check_size(height, width, samples=samples, bits=bits)
    if int.from_bytes(chunks[b"acTL"][:4]) > 1:
        raise multi_frame()
    room = height * (width * samples * bits // 8 + 8) + 64  # With filter bytes, for interlaced rows too.
    rows = imagecodecs.deflate_decode(chunks[b"IDAT"], out=room)
    chunks[b"IDAT"] = imagecodecs.deflate_encode(rows, 0)
    needed = [b"IHDR", b"PLTE", b"tRNS", b"IDAT"] if colour_type == _PALETTE else [b"IHDR", b"IDAT"]
    parts = [part for kind in needed if chunks[kind] for part in _pack(kind, chunks[kind])]
    picture = imagecodecs.png_decode(b"".join([SIGNATURE, *parts, *_pack(b"IEND", b"")]))
    return upright(fit(_grey(picture)), bytes(chunks[b"eXIf"]))


def _chunks(content: bytes) -> dict[bytes, bytes | bytearray]:
    """The data of each kind of chunk, joined. A kind that is absent is empty."""
    chunks: dict[bytes, bytes | bytearray] = defaultdict(bytearray)
    view, position = memoryview(content), len(SIGNATURE)
    for _ in range(MAX_PARTS):
        end = position + 12 + int.from_bytes(view[position : position + 4])
        if end > len(content):
            raise truncated()
        kind = content[position + 4 : position + 8]
        if kind == b"IEND":
            return chunks
        checksum = int.from_bytes(view[end - 4 : end])
        if kind in _CHECKED and imagecodecs.deflate_crc32(content[position + 4 : end - 4]) != checksum:
            raise corrupt("a checksum does not match")
        chunks[kind] += view[position + 8 : end - 4]
        position = end
    raise too_many_parts()


def _pack(kind: bytes, data: bytes | bytearray) -> list[bytes | bytearray]:
    checksum = imagecodecs.deflate_crc32(data, imagecodecs.deflate_crc32(kind))
    return [len(data).to_bytes(4), kind, data, checksum.to_bytes(4)]


def _grey(picture: Samples) -> Grey:
    """What is transparent shows the black behind a film, unless the whole picture is equally so."""
    if picture.ndim == 2:
        return plain_grey(picture)
    channels = picture.shape[2]
    grey = plain_grey(luma(picture) if channels > 2 else cv2.extractChannel(picture, 0))
    if channels == 3:
        return grey
    alpha = cv2.extractChannel(picture, channels - 1)
    if alpha.min() == alpha.max():
        return grey
    opaque = 256**alpha.itemsize - 1
    return np.asarray(cv2.multiply(grey, alpha, scale=1 / opaque, dtype=cv2.CV_8U), np.uint8)
