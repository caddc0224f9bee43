"""The reader for JPEG 2000 (ITU-T T.800) and its high-throughput form.

The codec is OpenJPEG. We read the markers first, to check the limits and to decode no more resolution than
a model needs, which is several times quicker.
"""

import struct
from collections import Counter, defaultdict

import cv2
import imagecodecs
import numpy as np

from cxr_triage.imaging.film import READABLE_SIDE, Samples
from cxr_triage.imaging.refusals import MAX_PARTS, check_size, corrupt, too_many_parts, truncated

SIGNATURE = b"\xff\x4f\xff\x51"
JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "

# The markers of Table A.2.
_COD = 0xFF52  # Coding style
_COC = 0xFF53  # Coding style of one component
_POC = 0xFF5F  # Change of progression order
_SOT = 0xFF90  # Start of a tile-part
_SOD = 0xFF93  # Start of its data
_EOC = b"\xff\xd9"  # End of the codestream

# The progression orders of Table A.16.
_LRCP = 0
_RLCP = 1
_RPCL = 2

_MAX_TILES = 4096
_MAX_BLOCKS = 2**19
_THREADS = 2
_ZERO_FILL = bytes(16)


class Jpeg2000:
    """A codestream whose size has been checked against the limits, and that has all its tiles."""

    def __init__(self, stream: bytes) -> None:
        stream = stream[stream.index(SIGNATURE) :]  # Some writers wrap it in JP2 boxes.
        *self._grid, samples, depth = struct.unpack_from(">8IHB", stream, 8)
        right, bottom, left, top, tile_width, tile_height, tile_left, tile_top = self._grid
        self.shape = (bottom - top, right - left)
        self.signed = depth > 127
        self.bits = depth % 128 + 1
        check_size(*self.shape, samples=samples, bits=self.bits)
        self._segments, end = _segments(stream)
        tiles = _ceil(right - tile_left, tile_width) * _ceil(bottom - tile_top, tile_height)
        block_bits = [_block_bits(stream, at + 4, at + 9) for at in self._segments[_COD]]
        block_bits += [_block_bits(stream, at + 5, at + 6) for at in self._segments[_COC]]
        blocks = samples * self.shape[0] * self.shape[1] >> min(block_bits)
        if samples > 4 or tiles > _MAX_TILES or blocks > _MAX_BLOCKS:
            raise too_many_parts()
        parts = Counter(stream[at + 4 : at + 6] for at in self._segments[_SOT])
        if len(parts) < tiles:
            raise truncated()
        if not stream.startswith(_EOC, end):
            # With no end marker, only the tiles' own counts of their parts can show that none is lost.
            declared = {stream[at + 4 : at + 6]: stream[at + 11] for at in self._segments[_SOT]}
            if declared != dict(parts) or stream.endswith(_ZERO_FILL, 0, end):
                raise truncated()
            stream = stream[:end] + _EOC
        self._stream = stream

    def decode(self, *, exact: bool) -> Samples:
        """Return the picture. Unless it must be `exact`, a large one may come at half its size or less."""
        levels = 0 if exact else self._spare_levels()
        if not levels:
            return imagecodecs.jpeg2k_decode(self._stream, numthreads=_THREADS)
        small = imagecodecs.jpeg2k_decode(self._without(levels), numthreads=_THREADS)
        return _recentre(small, self.shape, 2**levels)

    def _spare_levels(self) -> int:
        """Count the wavelet levels that can be left out. Their packets must all come last (B.12)."""
        right, bottom, left, top, tile_width, tile_height, _, _ = self._grid
        cod, *overrides = self._segments[_COD] + self._segments[_COC] + self._segments[_POC]
        order, layers, _, levels = struct.unpack_from(">BHBB", self._stream, cod + 5)
        coarse_first = order in (_RLCP, _RPCL) or (order == _LRCP and layers == 1)
        if overrides or left or top or self.bits > 16 or not coarse_first:
            return 0
        tile_sides = [side for side, whole in ((tile_width, right), (tile_height, bottom)) if side < whole]
        while levels and (
            max(self.shape) >> levels < READABLE_SIDE or any(side % 2**levels for side in tile_sides)
        ):
            levels -= 1
        return int(levels)

    def _without(self, levels: int) -> bytearray:
        """Put the same packets under a header for the smaller picture, so that the decoder stops early.

        imagecodecs has no option for this, and Pillow, which has, holds the GIL while it decodes.
        """
        stream = bytearray(self._stream)
        cod = self._segments[_COD][0]
        struct.pack_into(">8I", stream, 8, *(_ceil(value, 2**levels) for value in self._grid))
        stream[cod + 9] -= levels
        if stream[cod + 4] & 1:  # A precinct size is listed for each level.
            length = int.from_bytes(stream[cod + 2 : cod + 4]) - levels
            struct.pack_into(">H", stream, cod + 2, length)
            del stream[cod + 2 + length : cod + 2 + length + levels]
        return stream


def _segments(stream: bytes) -> tuple[dict[int, list[int]], int]:
    """Find each marker of the main header and the tile headers, and where the last tile-part ends (A.4)."""
    segments: dict[int, list[int]] = defaultdict(list)
    position = 2
    for _ in range(MAX_PARTS):
        if position > len(stream) - 2:
            raise truncated()
        marker = int.from_bytes(stream[position : position + 2])
        if marker < 0xFF00:
            raise corrupt("its JPEG 2000 data is out of order")
        segments[marker].append(position)
        if marker != _SOD:
            position += 2 + int.from_bytes(stream[position + 2 : position + 4])
            continue
        tile = segments[_SOT][-1]
        length = int.from_bytes(stream[tile + 6 : tile + 10])
        position = tile + length if length else stream.rfind(_EOC, position)
        if not 0 <= position <= len(stream):
            raise truncated()
        if not stream.startswith(_SOT.to_bytes(2), position):
            return segments, position
    raise too_many_parts()


def _block_bits(stream: bytes, flags_at: int, style_at: int) -> int:
    """Return the log of a code block's area at full resolution, where small precincts cut it down (A.6.1)."""
    levels, width, height = stream[style_at : style_at + 3]
    precinct = stream[style_at + 5 + levels] if stream[flags_at] & 1 else 0xFF
    return min(width + 2, precinct & 15) + min(height + 2, precinct >> 4)


def _recentre(small: Samples, shape: tuple[int, int], factor: int) -> Samples:
    """Move each wavelet sample from the corner of the pixels that it stands for to their centre."""
    down = shape[0] / len(small)
    across = shape[1] / small.shape[1]
    source = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]]) / factor
    return cv2.warpAffine(
        small.astype(np.promote_types(small.dtype, np.uint8), copy=False),
        source,
        small.shape[1::-1],
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _ceil(count: int, size: int) -> int:
    return -(-count // size)
