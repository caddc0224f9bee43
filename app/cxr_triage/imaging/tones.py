"""From values of any depth and colour to 256 greys."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.film import Grey, Samples, fit

Values = NDArray[np.float64]
Curve = Callable[[Values], Values]


def luma(rgb: Samples) -> Samples:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def survey(samples: Samples) -> Values:
    """Enough of a picture's values, evenly spread, to judge its range by."""
    step = 1 + int(np.sqrt(samples.size)) // 256
    return samples[::step, ::step].astype(np.float64).ravel()


def ramp(low: float, high: float) -> Curve:
    return lambda values: (values - low) / max(high - low, 1e-9)


def range_in_use(values: Values) -> Curve:
    """The ramp for a picture that does not say how to show it, such as 12 bits saved in 16.

    A few far values, like a hot pixel or a burnt-in letter, do not count. A range that about fills
    some number of bits is taken to be exactly that, so that noise and resampling do not move it.
    """
    ordered = np.sort(values)
    low, dark, light, high = ordered[[0, len(values) // 100, -1 - len(values) // 100, -1]]
    reach = 2 * (light - dark) or np.inf
    low, high = low if dark - low <= reach else dark, high if high - light <= reach else light
    full = 2.0 ** round(math.log2(max(high, 1) + 1)) - 1
    fills = max(abs(low), abs(high - full)) <= full / 16
    return ramp(0, full) if fills or low == high else ramp(low, high)


def render(samples: Samples, curve: Curve) -> Grey:
    """Apply a curve whose output runs from 0 for black to 1 for white, as one lookup table."""
    if samples.itemsize > 2:
        return _greys(curve(fit(samples.astype(np.float32)).astype(np.float64)))
    patterns = np.arange(256**samples.itemsize, dtype=f"u{samples.itemsize}")
    table = _greys(curve(patterns.view(samples.dtype).astype(np.float64)))
    return np.asarray(cv2.LUT(samples.view(patterns.dtype), table))


def plain_grey(samples: Samples) -> Grey:
    """For one channel with no tags to go by: 8 bits as they are, and more by the range in use."""
    return samples if samples.dtype == np.uint8 else render(samples, range_in_use(survey(samples)))


def _greys(shown: Values) -> Grey:
    return np.asarray(shown.clip(0, 1) * 255 + 0.5, np.uint8)
