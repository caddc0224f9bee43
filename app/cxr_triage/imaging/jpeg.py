"""The reader for JPEG (ITU-T T.81) and JPEG-LS (T.87), which share their markers, in a file or in DICOM.

The codecs are libjpeg-turbo and CharLS. We read the markers first, since neither limits a picture's size,
and libjpeg fills in a picture that was cut short without a word.
"""

import re
import struct

import cv2
import imagecodecs
import numpy as np

from cxr_triage.imaging.film import Grey, Samples, fit
from cxr_triage.imaging.refusals import MAX_PARTS, check_size, corrupt, too_many_parts, truncated
from cxr_triage.imaging.windowing import luma, to_grey

SIGNATURE = b"\xff\xd8\xff"

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_START_OF_SCAN = b"\xff\xda"
_END = b"\xff\xd9"
_APP1 = 0xE1
_LOSSLESS = 0xC3
_JPEG_LS = 0xF7
_PROGRESSIVE = {0xC2, 0xCA}
_START_OF_FRAME = {0xC0, 0xC1, 0xC9, _LOSSLESS, _JPEG_LS, *_PROGRESSIVE}
_MAX_SCANS = 100
_RESTARTS = [bytes([0xFF, marker]) for marker in range(0xD0, 0xD8)]
_NOISE = b"\x55" * 256
_ZERO_FILL = bytes(16)


class Jpeg:
    """A JPEG or JPEG-LS stream whose size has been checked against the limits."""

    def __init__(self, stream: bytes) -> None:
        segments, scan = _segments(stream)
        frames = [(marker, data) for marker, data in segments if marker in _START_OF_FRAME]
        if len(frames) != 1:
            raise corrupt("its JPEG data does not describe one picture")
        self._process, frame = frames[0]
        self._bits, height, width, self._samples = struct.unpack_from(">BHHB", frame)
        check_size(height, width, samples=self._samples, bits=self._bits)
        has_scans = self._process in _PROGRESSIVE or self._samples > 1
        end = stream.find(_END, scan) if has_scans else stream.rfind(_END, scan)
        self._has_end = end >= 0
        self._stream = stream
        self._first_scan = scan
        self._end = end if self._has_end else len(stream)
        if self._end < scan + 10:
            raise truncated()
        if has_scans and stream.count(_START_OF_SCAN, scan, self._end) > _MAX_SCANS:
            raise too_many_parts()
        tolerance = stream[scan + 5 + 2 * stream[scan + 4]]  # This is NEAR, in JPEG-LS.
        self.shape = (height, width)
        self.lossless = self._process == _LOSSLESS or (self._process == _JPEG_LS and tolerance == 0)
        self.exif = next((bytes(d) for m, d in segments if m == _APP1 and bytes(d[:4]) == b"Exif"), b"")

    def decode(self) -> Samples:
        """Return the picture. Lossy colour comes as its luma, and lossless colour as the stored channels."""
        picture = self._decode_with_end() if self._has_end else self._decode_without_end()
        if self._samples == 4:  # This is CMYK, which Adobe's convention stores inverted.
            return cv2.multiply(luma(picture), cv2.extractChannel(picture, 3), scale=1 / 255)
        return picture

    def _decode_with_end(self) -> Samples:
        picture = self._run_codec(self._stream)
        # Where data runs out, libjpeg fills in mid-grey, so only a picture that ends so needs the test.
        ends_grey = np.all(abs(picture[-1, -1].astype(int) - 2 ** (self._bits - 1)) <= 1)
        if ends_grey and not self._is_all_in(self._stream[: self._end], picture):
            raise truncated()
        return picture

    def _decode_without_end(self) -> Samples:
        """Some writers leave the end marker out, or damage it. The picture must then prove itself whole."""
        data = self._stream
        if lone_end := re.search(rb"\xff+(?:[^\x00-\x7f]\x00{0,8})?\Z", data[-16:]):
            data = data[: -len(lone_end[0])]
        try:
            if self._process == _JPEG_LS:
                return self._decode_padded_jpeg_ls(data)
            picture = self._run_codec(data + _END)
            if data.endswith(_ZERO_FILL) and self._is_all_in(data[: -len(_ZERO_FILL)], picture):
                # Zeros to spare may have replaced lost data, as in a download that broke off.
                data = data.rstrip(b"\0") + b"\0"
            if self._has_every_scan() and self._is_all_in(data, picture):
                return picture
        except imagecodecs.Jpeg8Error, imagecodecs.JpeglsError, IndexError:
            pass
        raise truncated()

    def _decode_padded_jpeg_ls(self, data: bytes) -> Samples:
        """CharLS refuses a byte too many, and a last zero may be data or DICOM's padding."""
        try:
            return self._run_codec(data + _END)
        except imagecodecs.JpeglsError:
            return self._run_codec(data.removesuffix(b"\0") + _END)

    def _is_all_in(self, data: bytes, picture: Samples) -> bool:
        """Say whether `data` holds the whole of `picture`, in which case more data changes nothing."""
        if self._process == _JPEG_LS:  # CharLS raises an error when its data runs out.
            return True
        # The decoder may be waiting for a restart marker. They count from 0 to 7, anew in each scan.
        due = int(np.argmax([data.rfind(marker) for marker in (_START_OF_SCAN, *_RESTARTS)])) % 8
        return np.array_equal(picture, self._run_codec(data + _NOISE + _RESTARTS[due] + _NOISE + _END))

    def _has_every_scan(self) -> bool:
        """Say whether the scans bring each channel to its full precision (T.81 B.2.3 and G.1.1.1)."""
        finished = 0
        for scan in re.compile(_START_OF_SCAN).finditer(self._stream, self._first_scan):
            channels = self._stream[scan.end() + 2]
            first, last, approximation = (self._stream[scan.end() + 2 * channels + at] for at in (3, 4, 5))
            if self._process not in _PROGRESSIVE:
                finished += channels * 64
            elif not approximation & 15:
                finished += channels * (last - first + 1)
        return bool(finished >= self._samples * 64)

    def _run_codec(self, stream: bytes) -> Samples:
        if self._process == _JPEG_LS:
            return imagecodecs.jpegls_decode(stream)
        if self.lossless and self._samples == 3:
            return np.asarray(imagecodecs.jpeg8_decode(stream, colorspace="RGB", outcolorspace="RGB"))
        colours = "CMYK" if self._samples == 4 else "GRAYSCALE"
        return np.asarray(imagecodecs.jpeg8_decode(stream, outcolorspace=colours))


def read_jpeg(content: bytes) -> tuple[Grey, bytes]:
    """Return a JPEG file's picture and its Exif data, which may be empty."""
    jpeg = Jpeg(content)
    picture = jpeg.decode()
    return fit(to_grey(luma(picture) if picture.ndim == 3 else picture)), jpeg.exif


def _segments(stream: bytes) -> tuple[list[tuple[int, memoryview]], int]:
    """Return each marker before the first scan with its data, and where that scan starts."""
    segments: list[tuple[int, memoryview]] = []
    position = 2
    while found := _MARKER.search(stream, position):
        if found[0] == _START_OF_SCAN:
            return segments, found.start()
        if len(segments) == MAX_PARTS:
            raise too_many_parts()
        marker = found[0][1]
        if marker < 0xC0 or 0xD0 <= marker <= 0xD9:
            raise corrupt("its JPEG header holds a stray marker")
        start = found.end()
        position = start + int.from_bytes(stream[start : start + 2])
        segments.append((marker, memoryview(stream)[start + 2 : position]))
    raise truncated()
