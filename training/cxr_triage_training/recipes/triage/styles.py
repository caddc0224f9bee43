"""The same patient as another hospital might have filmed them."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cxr_triage.imaging import Grey

_RAMP = np.linspace(0, 1, 256)
_MARKERS = ("L", "R", "D", "AP", "PA", "PORTABLE", "SUPINE", "ERECT", "DCHA", "SIN", "12:40", "A", "P")


def framing(rng: Generator, size: int, *, strength: float) -> NDArray[np.float64]:
    """An affine map for another zoom, aspect, tilt and centring, mirrored half the time."""
    zoom, aspect = np.exp(rng.uniform((-0.22, -0.14), (0.26, 0.14)) * strength)
    turn = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 5 * strength), zoom)[:, :2]
    linear = turn * (aspect * rng.choice((-1, 1)), 1 / aspect)
    centre = np.full(2, (size - 1) / 2)
    return np.column_stack([linear, centre - linear @ centre + rng.uniform(-0.07, 0.07, 2) * size * strength])


def match_tones(film: Grey, other: Grey) -> Grey:
    """Give the film the other's histogram."""
    own, theirs = (
        np.bincount(picture[::2, ::2].ravel(), minlength=256).cumsum() for picture in (film, other)
    )
    curve = np.convolve(np.pad(np.interp(own, theirs, _RAMP), 4, "edge"), np.ones(9) / 9, "valid")
    return _through(film, curve)


def reprocess(film: Grey, rng: Generator, *, strength: float) -> Grey:
    """Another tone curve, local contrast, sharpness, shading and noise."""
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
    low, high = picture.min() * rng.random(), max(255, picture.max() * rng.uniform(0.85, 1))
    return as_grey((picture - low) * (255 / (high - low)))


def estrange(film: Grey, other: Grey, rng: Generator) -> Grey:
    """What sets one maker's films apart: the histogram, and how much each size of detail is enhanced."""
    picture, smooth = np.zeros(film.shape, np.float32), film.astype(np.float32)
    gain = rng.normal(0.25, 0.3)
    for radius in (len(film) / 224, len(film) / 80, len(film) / 20):
        smoother = _blurred(smooth, radius)
        picture += (smooth - smoother) * np.exp(gain + rng.normal(0, 0.25))
        smooth = smoother
    film = as_grey((picture + smooth) * 0.85 + 16)
    draw = rng.random()
    if draw < 0.35:
        return match_tones(film, other)
    if draw < 0.6:
        return np.asarray(cv2.equalizeHist(film))
    if draw < 0.75:
        return np.asarray(cv2.createCLAHE(rng.uniform(1, 2.5), (int(rng.choice((2, 4, 8))),) * 2).apply(film))
    return np.asarray(cv2.normalize(film, film, 0, 255, cv2.NORM_MINMAX))


def annotate(film: Grey, rng: Generator) -> Grey:
    """Blank corners, add collimation or a white margin, and burn in markers."""
    film, size = film.copy(), len(film)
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
        scale, shade = size / 224 * rng.uniform(0.2, 0.55), int(rng.integers(170, 256))
        cv2.putText(film, rng.choice(_MARKERS), place, cv2.FONT_HERSHEY_SIMPLEX, scale, shade, 1, cv2.LINE_AA)
    return film


def wire_up(film: Grey, rng: Generator) -> Grey:
    """Draw leads and electrodes, which otherwise lie mostly on the sick."""
    size, wires = len(film), np.zeros_like(film)
    along = np.linspace(0, 1, 24)[:, None]
    for _ in range(rng.integers(1, 6)):
        start, bend, end = rng.uniform(0.15, 0.85, 2), rng.random(2), rng.uniform(-0.3, 1.3, 2)
        curve = (size * ((1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end)).round()
        cv2.polylines(wires, [curve.astype(np.int32)], False, int(rng.integers(15, 90)), 1, cv2.LINE_AA)
        radius = round(size * rng.choice((0.01, 0.01, 0.015, 0.05)))
        cv2.circle(wires, curve[0].astype(int).tolist(), radius, int(rng.integers(60, 150)), -1, cv2.LINE_AA)
    return np.asarray(cv2.add(film, cv2.blur(wires, (2, 2))))


def smooth_noise(rng: Generator, size: int, *, cells: int) -> NDArray[np.float32]:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC))


def as_grey(picture: NDArray[np.floating]) -> Grey:
    return np.asarray(np.clip(picture + 0.5, 0, 255), np.uint8)


def _through(film: Grey, curve: NDArray[np.float64]) -> Grey:
    return np.asarray(cv2.LUT(film, as_grey(curve * 255)))


def _blurred(picture: NDArray[np.float32], radius: float) -> NDArray[np.float32]:
    if radius < 3:
        return np.asarray(cv2.GaussianBlur(picture, (0, 0), radius))
    box = (int(radius) * 2 + 1,) * 2
    return np.asarray(cv2.blur(cv2.blur(picture, box), box))
