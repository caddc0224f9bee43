"""A display shutter hides what lies outside the X-ray beam (PS3.3 C.7.6.11)."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.dicom.header import Tags
from cxr_triage.imaging.film import Grey

type _Outline = NDArray[np.float64]
"""The corners of a polygon, each as a row and a column that count from 1."""

_LEAST_OPEN_SHARE = 0.01
"""Scanners fill an unused shutter with zeros or one point. A real one leaves at least this much open."""

_MAX_CORNERS = 4096
_FRACTION_BITS = 4
_FARTHEST = 2**15


def shutter_opening(tags: Tags, shape: tuple[int, ...], *, pixel_aspect: float) -> Grey | None:
    """Return a mask that is 255 where every shutter is open, or None if the film has no usable shutter.

    The mask has the given `shape`, which is smaller than Rows and Columns if the decoder stopped early.
    """
    outlines: dict[str, Callable[[], _Outline | None]] = {
        "RECTANGULAR": lambda: _rectangle(tags),
        "CIRCULAR": lambda: _circle(tags, pixel_aspect),
        "POLYGONAL": lambda: _polygon(tags),
    }
    named = tags.text("ShutterShape")
    opening = None
    for name, outline_of in outlines.items():
        if name not in named or (outline := outline_of()) is None:
            continue
        mask = _fill(outline, shape, stored_shape=(tags.integer("Rows", 1), tags.integer("Columns", 1)))
        if opening is not None:
            mask &= opening
        if cv2.countNonZero(mask) >= _LEAST_OPEN_SHARE * mask.size:
            opening = mask
    return opening


def _rectangle(tags: Tags) -> _Outline:
    """Outline a rectangular shutter. An edge that is not given is that of the picture."""
    left = tags.number("ShutterLeftVerticalEdge", 1)
    right = tags.number("ShutterRightVerticalEdge", tags.number("Columns", 1))
    upper = tags.number("ShutterUpperHorizontalEdge", 1)
    lower = tags.number("ShutterLowerHorizontalEdge", tags.number("Rows", 1))
    return np.array([[upper, left], [upper, right], [lower, right], [lower, left]], np.float64)


def _circle(tags: Tags, pixel_aspect: float) -> _Outline | None:
    """Outline a circular shutter. Its radius counts columns, so oblong pixels make it an ellipse."""
    centre = tags.numbers("CenterOfCircularShutter")
    if len(centre) != 2:
        return None
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    directions = np.column_stack([np.sin(angles) / pixel_aspect, np.cos(angles)])
    return np.asarray(tags.number("RadiusOfCircularShutter", 0) * directions + centre, np.float64)


def _polygon(tags: Tags) -> _Outline | None:
    numbers = tags.numbers("VerticesOfThePolygonalShutter")
    is_usable = len(numbers) % 2 == 0 and 3 <= len(numbers) // 2 <= _MAX_CORNERS
    return np.array(numbers).reshape(-1, 2) if is_usable else None


def _fill(outline: _Outline, shape: tuple[int, ...], *, stored_shape: tuple[int, int]) -> Grey:
    """Draw the inside of an outline, edge included, on a mask that covers the whole picture."""
    scale = np.divide(shape, stored_shape)
    corners = ((outline - 0.5) * scale - 0.5).clip(-_FARTHEST, _FARTHEST)
    points = np.rint(corners[:, ::-1] * 2**_FRACTION_BITS).astype(np.int32)
    mask = np.zeros(shape, np.uint8)
    cv2.fillPoly(mask, [np.ascontiguousarray(points)], (255,), shift=_FRACTION_BITS)
    return mask
