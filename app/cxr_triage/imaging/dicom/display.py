"""Stored values become greys in the standard's order: modality, one VOI, polarity, shutter (PS3.4 N.2).

The transforms are ours, since those of `pydicom.pixels` fail on tables that scanners really write: 8-bit
entries packed two to a word, more than 256 such entries, or a depth that is not the declared one. They also
leave the range of their output for the caller to work out.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from cxr_triage.imaging.dicom.header import Tags
from cxr_triage.imaging.dicom.shutter import shutter_opening
from cxr_triage.imaging.film import Grey, Samples, fit
from cxr_triage.imaging.refusals import unsupported
from cxr_triage.imaging.windowing import (
    Curve,
    Values,
    apply_curve,
    auto_window,
    linear_window,
    subsample,
    to_grey,
)

_LUMA = {"Red": 0.299, "Green": 0.587, "Blue": 0.114}
_MAX_WINDOWS = 8
_MAX_PIXEL_ASPECT = 4
_XA_AND_RF = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    uid.EnhancedXAImageStorage,
    uid.EnhancedXRFImageStorage,
)


def render(stored: Samples, tags: Tags) -> Grey:
    """Return the picture that a viewer shows of these stored values, at a film's size."""
    pixel_aspect = _pixel_aspect(tags)
    opening = shutter_opening(tags, stored.shape, pixel_aspect=pixel_aspect)
    if tags.text("PhotometricInterpretation") == "PALETTECOLOR":
        shown = apply_curve(stored, _palette(tags))
    elif tags.integer("SamplesPerPixel", 1) > 1:
        shown = to_grey(stored)
    else:
        with np.errstate(all="ignore"):
            shown = apply_curve(stored, _greyscale(stored, tags, opening))
    if opening is not None:
        # The shutter is black whatever Shutter Presentation Value asks: a white one would mislead a model.
        mask = cv2.resize(opening, shown.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        shown = shown & np.asarray(mask, np.uint8)
    return fit(shown, pixel_aspect=pixel_aspect)


def _greyscale(stored: Samples, tags: Tags, opening: Grey | None) -> Curve:
    """Join a monochrome film's transforms. The window is judged without the padding and the shutter."""
    padding = _padding(stored, tags)
    modality = _modality_transform(tags)
    sampled = subsample(stored)
    hidden = _within(sampled, padding)
    if opening is not None:
        hidden |= subsample(opening) == 0
    picture = sampled if hidden.all() else sampled[~hidden]
    rescaled = modality(picture)
    voi = next((curve for curve in _voi_transforms(tags) if _shows_anatomy(curve(rescaled))), None)
    if voi is None:
        already_greys = stored.dtype == np.uint8 and np.array_equal(rescaled, picture)
        voi = linear_window(0, 255) if already_greys else auto_window(rescaled)
    inverse = (
        tags.text("PhotometricInterpretation") == "MONOCHROME1"
        or tags.text("PresentationLUTShape") == "INVERSE"
    )

    def curve(values: Values) -> Values:
        shown = np.nan_to_num(voi(modality(values)))
        return np.where(_within(values, padding), 0, 1 - shown if inverse else shown)

    return curve


def _pixel_aspect(tags: Tags) -> float:
    """Return a pixel's height over its width (PS3.3 C.7.6.3.1.7)."""
    for keyword in "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio":
        sides = tags.numbers(keyword)
        if len(sides) == 2 and 0 < max(sides) <= _MAX_PIXEL_ASPECT * min(sides):
            return sides[0] / sides[1]
    return 1


def _padding(stored: Samples, tags: Tags) -> list[int]:
    """Return the ends of the range that pads a picture (C.7.5.1.1.2). Real padding reaches a corner."""
    ends = tags.numbers("PixelPaddingValue")[:1] + tags.numbers("PixelPaddingRangeLimit")[:1]
    padding = np.array(ends, np.int64).astype(stored.dtype).tolist()  # Writers mix up US and SS.
    return padding if _within(stored[[0, 0, -1, -1], [0, -1, 0, -1]], padding).any() else []


def _within(values: Samples, ends: list[int]) -> NDArray[np.bool_]:
    return (values >= min(ends)) & (values <= max(ends)) if ends else np.zeros(values.shape, bool)


def _modality_transform(tags: Tags) -> Curve:
    """Return the Modality LUT, or else the rescale (C.11.1)."""
    # In these objects the table leads back to X-ray intensity, for measuring and not for display (C.8.7.1).
    is_for_measuring = any(sop_class in _XA_AND_RF for sop_class in tags.values("SOPClassUID"))
    for item in [] if is_for_measuring else tags.items("ModalityLUTSequence"):
        if table := _lookup_table(item, "LUT"):
            return table
    slope = tags.number("RescaleSlope", 1) or 1
    intercept = tags.number("RescaleIntercept", 0)
    return lambda values: values * slope + intercept


def _voi_transforms(tags: Tags) -> Iterator[Curve]:
    """Yield each value-of-interest transform that the file offers, tables before windows (C.11.2)."""
    for item in tags.items("VOILUTSequence")[:_MAX_WINDOWS]:
        if table := _lookup_table(item, "LUT", to_white=True):
            yield table
    centres = tags.numbers("WindowCenter")[:_MAX_WINDOWS]
    for centre, width in zip(centres, tags.numbers("WindowWidth"), strict=False):
        if width > 0:
            yield _window(centre, width, tags.text("VOILUTFunction"))


def _window(centre: float, width: float, function: str) -> Curve:
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    return linear_window(centre - width / 2, centre + width / 2 - (0 if function == "LINEAREXACT" else 1))


def _shows_anatomy(shown: Values) -> bool:
    """Say whether a window fits. One left over from other values burns the picture out or flattens it."""
    between = shown[(shown > 1 / 255) & (shown < 254 / 255)]
    return len(between) >= len(shown) / 10 and bool(np.ptp(between) >= 1 / 8)


def _palette(tags: Tags) -> Curve:
    """Return the luma of a colour palette (C.7.6.3.1.5)."""
    channels = []
    for colour, weight in _LUMA.items():
        table = _lookup_table(tags, f"{colour}PaletteColorLookupTable", to_white=True)
        if table is None:
            raise unsupported("kind of colour palette")
        channels.append((table, weight))
    return lambda values: np.sum([table(values) * weight for table, weight in channels], axis=0)


def _lookup_table(tags: Tags, name: str, *, to_white: bool = False) -> Curve | None:
    """Read the table in `name`Descriptor and `name`Data (C.11.1.1), or return None if it is not whole.

    With `to_white`, its output is scaled to run from 0 to 1.
    """
    descriptor = tags.numbers(f"{name}Descriptor")
    data = tags.values(f"{name}Data")
    if len(descriptor) != 3 or not data:
        return None
    count = int(descriptor[0]) % 2**16 or 2**16
    first = descriptor[1]
    if isinstance(data[0], bytes):
        words = np.frombuffer(data[0], f"{tags.byte_order}u2", len(data[0]) // 2)
    else:
        words = np.array(data).astype(np.uint16)
    if descriptor[2] <= 8 and len(words) < count:  # Each word holds two entries.
        words = words.astype("<u2").view(np.uint8)
    if len(words) < count:
        return None
    table = words[:count].astype(np.float64)
    if to_white:  # We go by the bits in use, since the declared number is often wrong.
        table /= 2 ** max(8, int(table.max()).bit_length()) - 1
    if first + count > 2**16:  # A negative first value was written as unsigned.
        first -= 2**16
    return lambda values: table[np.rint(values - first).clip(0, count - 1).astype(np.intp)]
