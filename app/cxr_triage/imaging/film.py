"""A decoded film, which way it faces, and how it is resized."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

type Grey = NDArray[np.uint8]
"""A picture of 256 greys, as rows by columns."""

type Samples = NDArray[Any]
"""Values of any depth as a file holds them: rows, columns and, for colour, channels."""

LONG_SIDE = 1024
"""Larger films are reduced to this many pixels as they are decoded."""

READABLE_SIDE = 600
"""An overlay has at least this many pixels on its long side, so a decoder may stop there."""

_OPPOSITE = {"L": "R", "R": "L", "H": "F", "F": "H", "A": "P", "P": "A"}
_CLOCKWISE = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}

cv2.setNumThreads(1)  # Films are handled side by side, so OpenCV's own threads would only spin.


class Orientation(NamedTuple):
    """The patient's directions towards a picture's right and bottom edges, as in Patient Orientation.

    Each is one of L (left), R (right), H (head), F (feet), A (anterior) and P (posterior).
    """

    right: str
    down: str

    @classmethod
    def parse(cls, letters: Sequence[str]) -> Self | None:
        """Return the orientation that two letters name, or None unless they are at right angles."""
        if len(letters) != 2 or not set(letters) <= _OPPOSITE.keys():
            return None
        right, down = letters
        return None if right in (down, _OPPOSITE[down]) else cls(right, down)

    def turned(self, degrees: int) -> Orientation:
        """Return the orientation once the picture is turned clockwise by a multiple of 90 degrees."""
        orientation = self
        for _ in range(degrees // 90 % 4):
            orientation = orientation._replace(right=_OPPOSITE[orientation.down], down=orientation.right)
        return orientation

    @property
    def turn_to_upright(self) -> int:
        """The clockwise turn that brings the feet to the bottom, or 0 if no turn does."""
        return next((degrees for degrees in _CLOCKWISE if self.turned(degrees).down == "F"), 0)


@dataclass(frozen=True)
class Film:
    """A picture as a conforming viewer shows it, turned upright if its header says how."""

    pixels: Grey
    header: Dataset | None = None
    """The DICOM header as it was sent, without pixels or private tags. PNG and JPEG films have none."""
    orientation: Orientation | None = None
    """Which way `pixels` face, after any turn. It is None if the header does not say."""
    rotation: int = 0
    """How far the stored picture was turned clockwise to give `pixels`: 0, 90, 180 or 270 degrees."""

    @property
    def side_on_right(self) -> Literal["L", "R"] | None:
        """The patient's side that lies on the right of `pixels`. It is "L" on a film hung as usual.

        It is None without an orientation, and when the film had to be turned against its header, whose
        left and right then deserve no trust either.
        """
        if self.orientation is None or self.orientation.down != "F":
            return None
        return "L" if self.orientation.right == "L" else "R" if self.orientation.right == "R" else None

    def turned(self, degrees: int) -> Film:
        """Return the film turned clockwise by a multiple of 90 degrees. A turn never mirrors it."""
        if not degrees % 360:
            return self
        return replace(
            self,
            pixels=np.asarray(cv2.rotate(self.pixels, _CLOCKWISE[degrees % 360]), np.uint8),
            orientation=self.orientation.turned(degrees) if self.orientation else None,
            rotation=(self.rotation + degrees) % 360,
        )


def square(pixels: Grey, size: int) -> Grey:
    """Squash the whole picture to `size` by `size`, for training and serving alike."""
    return np.asarray(cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA))


def fit(pixels: Samples, *, pixel_aspect: float = 1, at_least: int = 0) -> Samples:
    """Resize a picture to square pixels and a long side from `at_least` to `LONG_SIDE`.

    `pixel_aspect` is the height of a stored pixel over its width.
    """
    height = len(pixels) * max(pixel_aspect, 1)
    width = pixels.shape[1] * max(1 / pixel_aspect, 1)
    scale = min(max(height, width, at_least), LONG_SIDE) / max(height, width)
    rows = max(1, round(height * scale))
    columns = max(1, round(width * scale))
    while len(pixels) >= 2 * rows and pixels.shape[1] >= 2 * columns:  # Halving is many times quicker.
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinks = rows <= len(pixels) and columns <= pixels.shape[1]
    return cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)
