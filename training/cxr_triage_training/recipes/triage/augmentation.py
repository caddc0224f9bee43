"""The same patient as another hospital might have filmed them."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cxr_triage.imaging import Grey, square

_RAMP = np.linspace(0, 1, 256)
_RESAMPLERS = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_CUTS = ((1, True, 0.42), (1, True, 0.42), (1, False, 0.3), (0, True, 0.27), (0, False, 0.27))
"""Each has the axis, the end and the usual share of a cut. The foot is listed twice, as it is lost most."""
_MARKERS = ("L", "R", "D", "AP", "PA", "PORTABLE", "SUPINE", "ERECT", "DCHA", "SIN", "12:40", "A", "P")


def framing(rng: Generator, size: int, *, strength: float) -> NDArray[np.float64]:
    """Return an affine map for another zoom, aspect, tilt and centring, mirrored half the time."""
    zoom, aspect = np.exp(rng.uniform((-0.22, -0.14), (0.26, 0.14)) * strength)
    turn = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 5 * strength), zoom)[:, :2]
    linear = turn * (aspect * rng.choice((-1, 1)), 1 / aspect)
    centre = np.full(2, (size - 1) / 2)
    return np.column_stack([linear, centre - linear @ centre + rng.uniform(-0.07, 0.07, 2) * size * strength])


def cut_off(rng: Generator, size: int) -> NDArray[np.float64]:
    """Return an affine map that loses one side of the film, as bad positioning or collimation does."""
    axis, at_far_end, usual = _CUTS[rng.integers(len(_CUTS))]
    kept = 1 - rng.uniform(0.75, 1.25) * usual
    frame = np.eye(2, 3)
    frame[axis, axis] = 1 / kept
    frame[axis, 2] = 0 if at_far_end else size * (1 - 1 / kept)
    frame[0] = frame[0] if rng.random() < 0.5 else (0, 0, size - 1) - frame[0]
    return frame


def match_tones(film: Grey, other: Grey) -> Grey:
    """Give the film the other's histogram."""
    own, theirs = (
        np.bincount(picture[::2, ::2].ravel(), minlength=256).cumsum() for picture in (film, other)
    )
    curve = np.convolve(np.pad(np.interp(own, theirs, _RAMP), 4, "edge"), np.ones(9) / 9, "valid")
    return _through(film, curve)


def reprocess(film: Grey, rng: Generator, *, strength: float) -> Grey:
    """Give the film another tone curve, local contrast, sharpness, shading and noise."""
    size = len(film)
    steps = np.exp(rng.normal(0, 0.3 * strength, 5)).cumsum()
    bent = np.interp(_RAMP, np.linspace(0, 1, 6), np.append(0, steps / steps[-1]))
    picture = _through(film, bent ** np.exp(rng.uniform(-0.45, 0.45) * strength)).astype(np.float32)
    for radius, low, high in ((size / 20, -0.3, 0.9), (rng.uniform(0.6, 1.6), -1.0, 1.5)):
        if rng.random() < 0.6:
            picture += rng.uniform(low, high) * strength * (picture - _blurred(picture, radius))
    picture += smooth_noise(rng, size, cells=3) * (10 * strength)
    if rng.random() < 0.5:
        picture += rng.standard_normal(film.shape, np.float32) * rng.uniform(0, 5 * strength)
    low = float(picture.min()) * rng.random()
    high = max(255, float(picture.max()) * rng.uniform(0.85, 1))
    return as_grey((picture - low) * (255 / (high - low)))


def estrange(film: Grey, other: Grey, rng: Generator) -> Grey:
    """Change what sets a maker's films apart: the histogram, and the gain of each size of detail."""
    picture = np.zeros(film.shape, np.float32)
    smooth = film.astype(np.float32)
    gain = rng.normal(0.1, 0.4)
    for radius in (len(film) / 224, len(film) / 80, len(film) / 20):
        smoother = _blurred(smooth, radius)
        picture += (smooth - smoother) * np.exp(gain + rng.normal(0, 0.25))
        smooth = smoother
    film = as_grey((picture + smooth) * 0.85 + 16)
    draw = rng.random()
    if draw < 0.3:
        return match_tones(film, other)
    if draw < 0.55:
        return digitise(film, rng)
    if draw < 0.7:
        return np.asarray(cv2.equalizeHist(film))
    if draw < 0.85:
        return np.asarray(cv2.createCLAHE(rng.uniform(1, 2.5), (int(rng.choice((2, 4, 8))),) * 2).apply(film))
    return np.asarray(cv2.normalize(film, film, 0, 255, cv2.NORM_MINMAX))


def digitise(film: Grey, rng: Generator) -> Grey:
    """Imitate a scanned screen-film radiograph, whose S-shaped response washes out the densest parts."""
    exposure = np.quantile(film[::4, ::4], rng.uniform(0.15, 0.6)) / 255
    response = 1 / (1 + np.exp((exposure - _RAMP) * rng.uniform(4, 11)))
    fog = rng.uniform(0, 0.35)
    return _through(film, fog + (1 - fog) * (response - response[0]) / (response[-1] - response[0]))


def resave(film: Grey, rng: Generator, size: int) -> Grey:
    """Pass the film through a random codec and resampler on its way to `size`, as archives and viewers do."""
    if rng.random() < 0.25:
        film = _resample(film, rng, int(len(film) * rng.uniform(0.8, 1.5)))
    if rng.random() < 0.25:
        picture = film.astype(np.float32)
        film = as_grey(
            picture + rng.uniform(-0.8, 1.2) * (picture - _blurred(picture, rng.uniform(0.5, 1.5)))
        )
    if rng.random() < 0.25:
        film = as_grey(film + rng.standard_normal(film.shape, np.float32) * rng.uniform(0, 3))
    if rng.random() < 0.45:
        _, jpeg = cv2.imencode(".jpg", film, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 98))))
        film = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
    return square(film, size) if rng.random() < 0.6 else _resample(film, rng, size)


def nudge(film: Grey, rng: Generator) -> Grey:
    """Shift the film by up to two pixels, which should change no answer."""
    shift = np.column_stack([np.eye(2), rng.integers(-2, 3, size=2)])
    return np.asarray(cv2.warpAffine(film, shift, film.shape[::-1], borderMode=cv2.BORDER_REPLICATE))


def _resample(film: Grey, rng: Generator, size: int) -> Grey:
    return np.asarray(cv2.resize(film, (size, size), interpolation=int(rng.choice(_RESAMPLERS))))


def annotate(film: Grey, rng: Generator) -> Grey:
    """Blank corners, add collimation or a white margin, and burn in markers."""
    film = film.copy()
    size = len(film)
    for turn in range(4):
        side = np.rot90(film, turn)
        if rng.random() < 0.2:
            side[: rng.integers(size // 6), : rng.integers(size // 4)] = rng.choice((0, side[0, 0]))
        if rng.random() < 0.12:
            side[: rng.integers(size // 12)] = rng.choice((0, 0, 0, 255))
    for _ in range(rng.integers(3)):
        place = (
            int(size * rng.choice((0.01, 0.72)) + rng.integers(size // 6)),
            int(rng.integers(8, size // 4)),
        )
        scale = size / 224 * rng.uniform(0.2, 0.55)
        shade = int(rng.integers(170, 256))
        cv2.putText(film, rng.choice(_MARKERS), place, cv2.FONT_HERSHEY_SIMPLEX, scale, shade, 1, cv2.LINE_AA)
    return film


def wire_up(film: Grey, rng: Generator) -> Grey:
    """Draw leads and electrodes, which otherwise lie mostly on the sick."""
    size = len(film)
    wires = np.zeros_like(film)
    along = np.linspace(0, 1, 24)[:, None]
    for _ in range(rng.integers(1, 6)):
        start = rng.uniform(0.15, 0.85, 2)
        bend = rng.random(2)
        end = rng.uniform(-0.3, 1.3, 2)
        curve = (size * ((1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end)).round()
        cv2.polylines(wires, [curve.astype(np.int32)], False, int(rng.integers(15, 90)), 1, cv2.LINE_AA)
        radius = round(size * rng.choice((0.01, 0.01, 0.015, 0.05)))
        cv2.circle(wires, curve[0].astype(int).tolist(), radius, int(rng.integers(60, 150)), -1, cv2.LINE_AA)
    return np.asarray(cv2.add(film, cv2.blur(wires, (2, 2))))


def transplant(film: Grey, lungs: Grey, host: Grey, host_lungs: Grey) -> Grey:
    """Put a film's lungs into another's surroundings, which then say nothing of the label.

    The lungs stay where they are and take the host's tones, and the host is fitted around them.
    """
    x, y, width, height = cv2.boundingRect(lungs)
    host_x, host_y, host_width, host_height = cv2.boundingRect(host_lungs)
    across = width / host_width
    down = height / host_height
    fit = np.array([[across, 0, x - host_x * across], [0, down, y - host_y * down]])
    host = np.asarray(cv2.warpAffine(host, fit, film.shape, borderMode=cv2.BORDER_REPLICATE))
    # The host's own lungs are covered too, or its lesions would show round the edge.
    both = cv2.max(lungs, cv2.warpAffine(host_lungs, fit, film.shape))
    hull = cv2.fillConvexPoly(np.zeros(film.shape, np.float32), cv2.convexHull(cv2.findNonZero(both)), 1)
    margin = (len(film) // 12 | 1,) * 2
    kept = cv2.blur(cv2.dilate(hull, np.ones(margin, np.uint8)), margin)
    return as_grey(kept * match_tones(film, host) + (1 - kept) * host)


def smooth_noise(rng: Generator, size: int, *, cells: int) -> NDArray[np.float32]:
    """Return a square of noise that varies over `cells` by `cells` places."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC))


def as_grey(picture: NDArray[np.floating]) -> Grey:
    """Round and clip to 256 greys."""
    return np.asarray(np.clip(picture + 0.5, 0, 255), np.uint8)


def _through(film: Grey, curve: NDArray[np.float64]) -> Grey:
    return np.asarray(cv2.LUT(film, as_grey(curve * 255)))


def _blurred(picture: NDArray[np.float32], radius: float) -> NDArray[np.float32]:
    if radius < 3:
        return np.asarray(cv2.GaussianBlur(picture, (0, 0), radius))
    box = (int(radius) * 2 + 1,) * 2
    return np.asarray(cv2.blur(cv2.blur(picture, box), box))
