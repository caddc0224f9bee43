"""JPEG (ITU-T T.81) and JPEG-LS (T.87), which share their markers, as files or inside DICOM."""

import re
import struct

import cv2
import imagecodecs
import numpy as np

from cxr_triage.imaging.exif import upright
from cxr_triage.imaging.film import Grey, Samples, fit
from cxr_triage.imaging.limits import MAX_PARTS, check_size, too_many_parts
from cxr_triage.imaging.refusals import corrupt, truncated
from cxr_triage.imaging.tones import luma, plain_grey

SIGNATURE = b"\xff\xd8\xff"

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_START_OF_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_APP1, _LOSSLESS, _JPEG_LS = 0xE1, 0xC3, 0xF7
_PROGRESSIVE = {0xC2, 0xCA}
_START_OF_FRAME = {0xC0, 0xC1, 0xC9, _LOSSLESS, _JPEG_LS, *_PROGRESSIVE}
_MAX_SCANS = 100


class Jpeg:
    """A stream whose size has been checked, and that has its end."""

    def __init__(self, stream: bytes) -> None:
        segments, scan = _segments(stream)
        frames = [(marker, data) for marker, data in segments if marker in _START_OF_FRAME]
        if len(frames) != 1:
            raise corrupt("its JPEG data does not describe one picture")
        self._stream, (self._process, frame) = stream, frames[0]
        self._bits, height, width, self._samples = struct.unpack_from(">BHHB", frame)
        check_size(height, width, samples=self._samples, bits=self._bits)
        has_scans = self._process in _PROGRESSIVE or self._samples > 1
        self._end = stream.find(_END, scan) if has_scans else stream.rfind(_END, scan)
        if self._end < 0:
            raise truncated()
        if has_scans and stream.count(_START_OF_SCAN, scan, self._end) > _MAX_SCANS:
            raise too_many_parts()
        self.shape = height, width
        tolerance = stream[scan + 5 + 2 * stream[scan + 4]]  # NEAR, in JPEG-LS.
        self.lossless = self._process == _LOSSLESS or (self._process == _JPEG_LS and tolerance == 0)
        self.exif = next((bytes(d) for m, d in segments if m == _APP1 and bytes(d[:4]) == b"Exif"), b"")

    def decode(self) -> Samples:
        """Lossy colour comes as its luma, and lossless colour as the channels that were stored."""
        if self._process == _JPEG_LS:
            return imagecodecs.jpegls_decode(self._stream)
        picture = self._libjpeg(self._stream)
        # Where data runs out, libjpeg fills in mid-grey. Only then does further data change the picture.
        if np.all(abs(picture[-1, -1].astype(int) - 2 ** (self._bits - 1)) <= 1):
            longer = self._libjpeg(self._stream[: self._end] + b"\x55" * 256 + _END)
            if not np.array_equal(picture, longer):
                raise truncated()
        if self._samples == 4:  # CMYK, which Adobe's convention stores inverted.
            return cv2.multiply(luma(picture), cv2.extractChannel(picture, 3), scale=1 / 255)
        return picture

    def _libjpeg(self, stream: bytes) -> Samples:
        if self.lossless and self._samples == 3:
            return imagecodecs.jpeg8_decode(stream, colorspace="RGB", outcolorspace="RGB")
        return imagecodecs.jpeg8_decode(stream, outcolorspace="CMYK" if self._samples == 4 else "GRAYSCALE")


def read_jpeg(content: bytes) -> Grey:
    jpeg = Jpeg(content)
    picture = jpeg.decode()
    return upright(fit(plain_grey(luma(picture) if picture.ndim == 3 else picture)), jpeg.exif)


def _segments(stream: bytes) -> tuple[list[tuple[int, memoryview]], int]:
    """Each marker before the first scan with its data, and where that scan starts."""
    segments: list[tuple[int, memoryview]] = []
    position = 2
    while found := _MARKER.search(stream, position):
        if found[0] == _START_OF_SCAN:
            return segments, found.start()
        if len(segments) == MAX_PARTS:
            raise too_many_parts()
        marker, start = found[0][1], found.end()
        if marker < 0xC0 or 0xD0 <= marker <= 0xD9:
            raise corrupt("its JPEG header holds a stray marker")
        position = start + int.from_bytes(stream[start : start + 2])
        segments.append((marker, memoryview(stream)[start + 2 : position]))
    raise truncated()
