"""JPEG 2000 (ITU-T T.800) and its high-throughput form, decoded at no more resolution than is needed."""

import struct
from collections import defaultdict

import cv2
import imagecodecs
import numpy as np

from cxr_triage.imaging.film import READABLE_SIDE, Samples
from cxr_triage.imaging.limits import MAX_PARTS, check_size, too_many_parts
from cxr_triage.imaging.refusals import corrupt, truncated

SIGNATURE = b"\xff\x4f\xff\x51"
JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "

_COD, _COC, _POC, _SOT, _SOD, _EOC = 0xFF52, 0xFF53, 0xFF5F, 0xFF90, 0xFF93, 0xFFD9
_LRCP, _RLCP, _RPCL = range(3)
_MAX_TILES, _MAX_BLOCKS = 4096, 2**19
_THREADS = 2


class Jpeg2000:
    """A codestream whose size has been checked, and that has all its tiles."""

    def __init__(self, stream: bytes) -> None:
        self._stream = stream = stream[stream.index(SIGNATURE) :]  # Some writers wrap it in JP2 boxes.
        *self._grid, samples, depth = struct.unpack_from(">8IHB", stream, 8)
        right, bottom, left, top, tile_width, tile_height, tile_left, tile_top = self._grid
        self.shape = bottom - top, right - left
        self.signed, self._bits = depth > 127, depth % 128 + 1
        check_size(*self.shape, samples=samples, bits=self._bits)
        self._segments = _segments(stream)
        tiles = _ceil(right - tile_left, tile_width) * _ceil(bottom - tile_top, tile_height)
        block_bits = [_block_bits(stream, at + 4, at + 9) for at in self._segments[_COD]]
        block_bits += [_block_bits(stream, at + 5, at + 6) for at in self._segments[_COC]]
        blocks = samples * self.shape[0] * self.shape[1] >> min(block_bits)
        if samples > 4 or tiles > _MAX_TILES or blocks > _MAX_BLOCKS:
            raise too_many_parts()
        if len({stream[at + 4 : at + 6] for at in self._segments[_SOT]}) < tiles:
            raise truncated()

    def decode(self, *, exact: bool) -> Samples:
        """Unless every value must be exact, a large picture may come at a half, a quarter or less."""
        levels = 0 if exact else self._spare_levels()
        if not levels:
            return imagecodecs.jpeg2k_decode(self._stream, numthreads=_THREADS)
        small = imagecodecs.jpeg2k_decode(self._without(levels), numthreads=_THREADS)
        return _recentre(small, self.shape, 2**levels)

    def _spare_levels(self) -> int:
        """How many wavelet levels can be left out. Their packets must all come last (B.12)."""
        right, bottom, left, top, tile_width, tile_height, _, _ = self._grid
        cod, *overrides = self._segments[_COD] + self._segments[_COC] + self._segments[_POC]
        order, layers, _, levels = struct.unpack_from(">BHBB", self._stream, cod + 5)
        coarse_first = order in (_RLCP, _RPCL) or (order == _LRCP and layers == 1)
        if overrides or left or top or self._bits > 16 or not coarse_first:
            return 0
        tile_sides = [side for side, whole in ((tile_width, right), (tile_height, bottom)) if side < whole]
        while levels and (
            max(self.shape) >> levels < READABLE_SIDE or any(s % 2**levels for s in tile_sides)
        ):
            levels -= 1
        return int(levels)

    def _without(self, levels: int) -> bytearray:
        """The same packets under a header for the smaller picture, so the decoder stops early.

        imagecodecs has no option for this, and Pillow, which has, holds the GIL while it decodes.
        """
        stream, cod = bytearray(self._stream), self._segments[_COD][0]
        struct.pack_into(">8I", stream, 8, *(_ceil(value, 2**levels) for value in self._grid))
        stream[cod + 9] -= levels
        if stream[cod + 4] & 1:  # A precinct size is listed for each level.
            length = int.from_bytes(stream[cod + 2 : cod + 4]) - levels
            struct.pack_into(">H", stream, cod + 2, length)
            del stream[cod + 2 + length : cod + 2 + length + levels]
        return stream


def _segments(stream: bytes) -> dict[int, list[int]]:
    """Where each marker of the main header and the tile headers lies (A.4)."""
    segments: dict[int, list[int]] = defaultdict(list)
    position = 2
    for _ in range(MAX_PARTS):
        if not 0 <= position <= len(stream) - 2:
            raise truncated()
        marker = int.from_bytes(stream[position : position + 2])
        if marker == _EOC:
            return segments
        if marker < 0xFF00:
            raise corrupt("its JPEG 2000 data is out of order")
        segments[marker].append(position)
        if marker == _SOD:
            tile = segments[_SOT][-1]
            length = int.from_bytes(stream[tile + 6 : tile + 10])
            position = tile + length if length else stream.rfind(_EOC.to_bytes(2), position)
        else:
            position += 2 + int.from_bytes(stream[position + 2 : position + 4])
    raise too_many_parts()


def _block_bits(stream: bytes, flags_at: int, style_at: int) -> int:
    """The log of a code block's area at full resolution, where small precincts cut it down (A.6.1)."""
    levels, width, height = stream[style_at : style_at + 3]
    precinct = stream[style_at + 5 + levels] if stream[flags_at] & 1 else 0xFF
    return min(width + 2, precinct & 15) + min(height + 2, precinct >> 4)


def _recentre(small: Samples, shape: tuple[int, int], factor: int) -> Samples:
    """A wavelet sample lies at the corner of the pixels that it stands for. Move it to their centre."""
    down, across = shape[0] / len(small), shape[1] / small.shape[1]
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
