"""Windowing brings values of any depth and colour down to 256 greys."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.film import Grey, Samples, fit

type Values = NDArray[np.float64]
"""Pixel values at any step between the stored ones and the greys that are shown."""

type Curve = Callable[[Values], Values]
"""A mapping of pixel values. One that is ready to show gives 0 for black and 1 for white."""


def luma(rgb: Samples) -> Samples:
    """Return the brightness of an RGB or RGBA picture, at the same depth."""
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def subsample(samples: Samples) -> Values:
    """Pick enough of a picture's values, evenly spread, to judge its range by."""
    step = 1 + int(np.sqrt(samples.size)) // 256
    return samples[::step, ::step].astype(np.float64).ravel()


def linear_window(low: float, high: float) -> Curve:
    """Return the straight line that shows `low` as black and `high` as white."""
    return lambda values: (values - low) / max(high - low, 1e-9)


def auto_window(values: Values) -> Curve:
    """Choose a window for a picture that does not say how to show it, such as 12 bits saved in 16.

    A few far values, like a hot pixel or a burnt-in letter, do not count. A range that about fills
    some number of bits is taken to be exactly that, so that noise and resampling do not move it.
    """
    ordered = np.sort(values)
    least, dark, light, most = ordered[[0, len(values) // 100, -1 - len(values) // 100, -1]]
    reach = 2 * (light - dark) or np.inf
    low = least if dark - least <= reach else dark
    high = most if most - light <= reach else light
    full = 2.0 ** round(math.log2(max(high, 1) + 1)) - 1
    fills = max(abs(low), abs(high - full)) <= full / 16
    return linear_window(0, full) if fills or low == high else linear_window(low, high)


def apply_curve(samples: Samples, curve: Curve) -> Grey:
    """Show a picture through a curve. Up to 16 bits that is one lookup table; deeper ones shrink first."""
    if samples.itemsize > 2:
        return _quantise(curve(fit(samples.astype(np.float32)).astype(np.float64)))
    patterns = np.arange(256**samples.itemsize, dtype=f"u{samples.itemsize}")
    table = _quantise(curve(patterns.view(samples.dtype).astype(np.float64)))
    return np.asarray(cv2.LUT(samples.view(patterns.dtype), table))


def to_grey(samples: Samples) -> Grey:
    """Show one channel that has no tags to go by: 8 bits as they are, and more through `auto_window`."""
    return samples if samples.dtype == np.uint8 else apply_curve(samples, auto_window(subsample(samples)))


def _quantise(shown: Values) -> Grey:
    return np.asarray(shown.clip(0, 1) * 255 + 0.5, np.uint8)
