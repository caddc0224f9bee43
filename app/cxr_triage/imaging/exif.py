"""Turning a picture upright by its Exif orientation."""

import struct
from contextlib import suppress

from cxr_triage.imaging.film import Grey

_ORIENTATION = 0x0112


def upright(pixels: Grey, exif: bytes) -> Grey:
    orientation = _orientation(exif)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.T
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels.copy()


def _orientation(exif: bytes) -> int:
    """From the first TIFF directory. Like any viewer, pass over Exif that cannot be read."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for index in range(count):
            tag, value = struct.unpack_from(f"{order}H6xH", tiff, directory + 2 + 12 * index)
            if tag == _ORIENTATION:
                return int(value)
    return 1
