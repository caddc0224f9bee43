"""Blank margins, such as a page's or a screenshot's. They shrink the lungs and upset the model's greys."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.film import Grey

Box = tuple[slice, slice]

_FLAT = 4
"""The most that the greys of a blank row or column differ by."""


def inside_margins(pixels: Grey) -> Box:
    """The rows and columns of the picture itself. Thin margins do no harm, and stay."""
    rows = _filled(pixels)
    return rows, _filled(pixels[rows].T)


def over_whole(heatmaps: NDArray[np.float32], box: Box, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A stack of heatmaps of the part in `box`, as ones with as many cells for the whole film."""
    if all(part == slice(0, length) for part, length in zip(box, shape, strict=True)):
        return heatmaps
    down, across = map(_shares, heatmaps.shape[1:], box, shape)
    moved = down @ heatmaps @ across.T
    peaks = moved.max((1, 2), keepdims=True)
    return np.asarray(moved / np.where(peaks, peaks, 1), np.float32)


def _shares(cells: int, part: slice, length: int) -> NDArray[np.float32]:
    """Along one axis, how much each cell of the whole (rows) takes from each cell of `part` (columns)."""
    pixels = np.zeros((length, cells), np.float32)
    pixels[part] = cv2.resize(np.eye(cells, dtype=np.float32), (cells, len(pixels[part])))
    return np.asarray(cv2.resize(pixels, (cells, cells), interpolation=cv2.INTER_AREA), np.float32)


def _filled(lines: Grey) -> slice:
    filled = np.flatnonzero(np.ptp(lines[:, :: 1 + lines.shape[1] // 128], axis=1) > _FLAT)
    span = filled[-1] + 1 - filled[0] if len(filled) else 0
    return slice(filled[0], filled[-1] + 1) if 0.2 < span / len(lines) < 0.96 else slice(0, len(lines))
