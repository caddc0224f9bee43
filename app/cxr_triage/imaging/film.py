"""A decoded film, and the square that a model sees of it."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

Grey = NDArray[np.uint8]
Samples = NDArray[Any]
"""Values of any depth as a file holds them: rows, columns and, for colour, channels."""

LONG_SIDE = 1024
"""Larger films are reduced to this as they are decoded."""

READABLE_SIDE = 600
"""The least that an overlay is drawn at, and that a decoder may stop at."""

cv2.setNumThreads(1)  # Films are handled side by side, so OpenCV's own threads would only spin.


@dataclass(frozen=True)
class Film:
    """The picture as a conforming viewer shows it, with its DICOM header if it had one."""

    pixels: Grey
    header: Dataset | None = None


def square(pixels: Grey, size: int) -> Grey:
    """Squash the whole picture to `size` by `size`, for training and serving alike."""
    return np.asarray(cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA))


def fit(pixels: Samples, *, pixel_aspect: float = 1, at_least: int = 0) -> Samples:
    """With square pixels, and a long side from `at_least` to `LONG_SIDE`. The aspect is height over width."""
    height, width = len(pixels) * max(pixel_aspect, 1), pixels.shape[1] * max(1 / pixel_aspect, 1)
    scale = min(max(height, width, at_least), LONG_SIDE) / max(height, width)
    rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
    while len(pixels) >= 2 * rows and pixels.shape[1] >= 2 * columns:  # Halving is many times quicker.
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinks = rows <= len(pixels) and columns <= pixels.shape[1]
    return cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
