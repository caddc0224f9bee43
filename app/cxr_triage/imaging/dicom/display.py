"""Stored values to greys, in the standard's order: modality, one VOI, then polarity (PS3.4 N.2)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.dicom.tags import Tags
from cxr_triage.imaging.film import Grey, Samples
from cxr_triage.imaging.refusals import unsupported
from cxr_triage.imaging.tones import Curve, Values, plain_grey, ramp, range_in_use, render, survey

_LUMA = {"Red": 0.299, "Green": 0.587, "Blue": 0.114}
_MAX_WINDOWS = 8
_MAX_PIXEL_ASPECT = 4


def show(stored: Samples, tags: Tags) -> Grey:
    photometric = tags.text("PhotometricInterpretation")
    if photometric == "PALETTECOLOR":
        return render(stored, _palette(tags))
    if tags.integer("SamplesPerPixel", 1) > 1:
        return plain_grey(stored)
    inverse = photometric == "MONOCHROME1" or tags.text("PresentationLUTShape") == "INVERSE"
    with np.errstate(all="ignore"):
        return render(stored, _greyscale(stored, tags, inverse=inverse))


def _greyscale(stored: Samples, tags: Tags, *, inverse: bool) -> Curve:
    padding, modality = _padding(stored, tags), _modality(tags)
    surveyed = survey(stored)
    is_padding = _within(surveyed, padding)
    picture = surveyed if is_padding.all() else surveyed[~is_padding]
    rescaled = modality(picture)
    voi = next((curve for curve in _vois(tags) if _shows_anatomy(curve(rescaled))), None)
    if voi is None:
        already_greys = stored.dtype == np.uint8 and np.array_equal(rescaled, picture)
        voi = ramp(0, 255) if already_greys else range_in_use(rescaled)

    def curve(values: Values) -> Values:
        shown = np.nan_to_num(voi(modality(values)))
        return np.where(_within(values, padding), 0, 1 - shown if inverse else shown)

    return curve


def pixel_aspect(tags: Tags) -> float:
    """A pixel's height over its width (PS3.3 C.7.6.3.1.7)."""
    for keyword in "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio":
        sides = tags.numbers(keyword)
        if len(sides) == 2 and 0 < max(sides) <= _MAX_PIXEL_ASPECT * min(sides):
            return sides[0] / sides[1]
    return 1


def _padding(stored: Samples, tags: Tags) -> list[int]:
    """The values that fill a picture out to a rectangle (C.7.5.1.1.2). If real, they reach a corner."""
    ends = tags.numbers("PixelPaddingValue")[:1] + tags.numbers("PixelPaddingRangeLimit")[:1]
    padding = np.array(ends, np.int64).astype(stored.dtype).tolist()  # Writers mix up US and SS.
    return padding if _within(stored[[0, 0, -1, -1], [0, -1, 0, -1]], padding).any() else []


def _within(values: Samples, ends: list[int]) -> NDArray[np.bool_]:
    return (values >= min(ends)) & (values <= max(ends)) if ends else np.zeros(values.shape, bool)


def _modality(tags: Tags) -> Curve:
    """C.11.1."""
    for item in tags.items("ModalityLUTSequence"):
        if table := _lookup(item, "LUT"):
            return table
    slope, intercept = tags.number("RescaleSlope", 1) or 1, tags.number("RescaleIntercept", 0)
    return lambda values: values * slope + intercept


def _vois(tags: Tags) -> Iterator[Curve]:
    """The views that the file offers, tables first (C.11.2)."""
    tables = (_lookup(item, "LUT", to_white=True) for item in tags.items("VOILUTSequence")[:_MAX_WINDOWS])
    yield from filter(None, tables)
    centres, widths = tags.numbers("WindowCenter")[:_MAX_WINDOWS], tags.numbers("WindowWidth")
    for centre, width in zip(centres, widths, strict=False):
        if width > 0:
            yield _window(centre, width, tags.text("VOILUTFunction"))


def _window(centre: float, width: float, function: str) -> Curve:
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2
    return ramp(centre - width / 2, centre + width / 2 - (0 if function == "LINEAREXACT" else 1))


def _shows_anatomy(shown: Values) -> bool:
    """Not so for a window left over from other values, which burns the picture out or flattens it."""
    between = shown[(shown > 1 / 255) & (shown < 254 / 255)]
    return len(between) >= len(shown) / 10 and bool(np.ptp(between) >= 1 / 8)


def _palette(tags: Tags) -> Curve:
    """C.7.6.3.1.5."""
    tables = [(_lookup(tags, f"{c}PaletteColorLookupTable", to_white=True), w) for c, w in _LUMA.items()]
    channels = [(table, weight) for table, weight in tables if table]
    if len(channels) < len(_LUMA):
        raise unsupported("kind of colour palette")
    return lambda values: np.sum([table(values) * weight for table, weight in channels], axis=0)


def _lookup(tags: Tags, name: str, *, to_white: bool = False) -> Curve | None:
    """The table in `name`Descriptor and `name`Data (C.11.1.1), if it is whole."""
    descriptor, data = tags.numbers(f"{name}Descriptor"), tags.values(f"{name}Data")
    if len(descriptor) != 3 or not data:
        return None
    count, first = int(descriptor[0]) % 2**16 or 2**16, descriptor[1]
    if isinstance(data[0], bytes):
        words = np.frombuffer(data[0], f"{tags.byte_order}u2", len(data[0]) // 2)
    else:
        words = np.array(data).astype(np.uint16)
    if descriptor[2] <= 8 and len(words) < count:  # Two entries to a word.
        words = words.astype("<u2").view(np.uint8)
    if len(words) < count:
        return None
    table = words[:count].astype(np.float64)
    if to_white:  # By the bits in use, since the declared number is often wrong.
        table /= 2 ** max(8, int(table.max()).bit_length()) - 1
    if first + count > 2**16:  # A negative first value, written as unsigned.
        first -= 2**16
    return lambda values: table[np.rint(values - first).clip(0, count - 1).astype(np.intp)]
