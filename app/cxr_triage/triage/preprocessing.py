"""From a decoded film to the square that a model sees. Training, evaluation and serving all use this."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging import Grey, square

type Crop = tuple[slice, slice]
"""These are the rows and the columns of a part of a film."""

_FLAT = 4
"""The greys of a blank row or column differ by at most this."""


def preprocess(pixels: Grey, size: int, crop: Crop | None = None) -> Grey:
    """Leave out the film's blank margins, and squash the rest to `size` by `size`.

    Give `crop` to treat a mask as its film is treated.
    """
    return square(pixels[crop or inside_margins(pixels)], size)


def inside_margins(pixels: Grey) -> Crop:
    """Find the picture inside blank margins, such as a page's or a screenshot's.

    Wide margins shrink the lungs and upset the model's greys. Thin ones do no harm, and stay.
    """
    rows = _filled(pixels)
    return rows, _filled(pixels[rows].T)


def over_whole(heatmaps: NDArray[np.float32], crop: Crop, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Turn a stack of heatmaps of the part in `crop` into ones with as many cells for the whole film."""
    if all(part == slice(0, length) for part, length in zip(crop, shape, strict=True)):
        return heatmaps
    down, across = map(_shares, heatmaps.shape[1:], crop, shape, strict=True)
    moved = down @ heatmaps @ across.T
    peaks = moved.max((1, 2), keepdims=True)
    return np.asarray(moved / np.where(peaks, peaks, 1), np.float32)


def _shares(cells: int, part: slice, length: int) -> NDArray[np.float32]:
    """Along one axis, say how much each cell of the whole (rows) takes from each cell of `part` (columns)."""
    pixels = np.zeros((length, cells), np.float32)
    pixels[part] = cv2.resize(np.eye(cells, dtype=np.float32), (cells, len(pixels[part])))
    return np.asarray(cv2.resize(pixels, (cells, cells), interpolation=cv2.INTER_AREA), np.float32)


def _filled(lines: Grey) -> slice:
    filled = np.flatnonzero(np.ptp(lines[:, :: 1 + lines.shape[1] // 128], axis=1) > _FLAT)
    span = filled[-1] + 1 - filled[0] if len(filled) else 0
    return slice(filled[0], filled[-1] + 1) if 0.2 < span / len(lines) < 0.96 else slice(0, len(lines))
