"""Heatmaps drawn over their film, with a caption under it."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.film import READABLE_SIDE, Grey, fit

type Colour = NDArray[np.uint8]
type Heatmap = NDArray[np.floating]

_LAYER_SIDE = 96
_JPEG_QUALITY = 85
_MOST_LINES = 12
_FAINTEST = 0.3


def _palette(colours: int, first: int, last: int, *, opacity: float) -> Colour:
    """Return RGBA from clear to under half opaque, so that the anatomy shows everywhere."""
    bgr = cv2.applyColorMap(np.linspace(first, last, 256).astype(np.uint8), colours).reshape(256, 3)
    alpha = np.interp(np.arange(256), [25, 140, 255], [0, 0.74 * opacity, opacity]) * 255
    return np.column_stack([bgr[:, ::-1], alpha]).astype(np.uint8)


_WARM = _palette(cv2.COLORMAP_TURBO, 40, 235, opacity=0.45)
_CALM = _palette(cv2.COLORMAP_WINTER, 60, 200, opacity=0.3)
"""This is for the evidence that a film is clear, which in red would read as disease."""


def draw_overlay(
    pixels: Grey, heatmaps: Sequence[Heatmap], *, caption: Sequence[str], calm: bool = False
) -> Colour:
    """Draw the hottest of the heatmaps at each place over the film, in RGB and at the film's own aspect.

    Each paragraph of the caption goes on a strip under the film, so that none of the film is covered.
    """
    film = fit(pixels, at_least=READABLE_SIDE)
    height, width = film.shape
    strips = [_lettering(paragraph, width, large=not place) for place, paragraph in enumerate(caption)]
    overlay = np.empty((height + sum(map(len, strips)), width, 3), np.uint8)
    layer = _heat_layer(heatmaps, calm)
    alpha = layer[..., 3]
    tint = cv2.multiply(layer[..., :3], cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB), scale=1 / 255)
    dimmed = cv2.multiply(film, cv2.resize(255 - alpha, (width, height)), scale=1 / 255)
    picture = overlay[:height]
    cv2.cvtColor(dimmed, cv2.COLOR_GRAY2RGB, dst=picture)
    cv2.add(picture, cv2.resize(tint, (width, height)), dst=picture)
    cv2.cvtColor(np.concatenate(strips), cv2.COLOR_GRAY2RGB, dst=overlay[height:])
    return overlay


def overlay_jpeg(
    pixels: Grey, heatmaps: Sequence[Heatmap], *, caption: Sequence[str], calm: bool = False
) -> bytes:
    """Return what `draw_overlay` draws as a JPEG."""
    return _jpeg(draw_overlay(pixels, heatmaps, caption=caption, calm=calm))


def faded(heatmap: Heatmap, probability: float) -> Heatmap:
    """Cool a class's heatmap by how unlikely the class is, but never so far that it cannot be seen."""
    return heatmap * (_FAINTEST + (1 - _FAINTEST) * probability)


def film_jpeg(pixels: Grey) -> bytes:
    """Return the film alone, for a page that lays `heat_png` over it."""
    return _jpeg(pixels)


def heat_png(heatmap: Heatmap, *, calm: bool = False) -> bytes:
    """Return the overlay's colour alone, small and translucent, to be stretched over the whole film."""
    return bytes(imagecodecs.png_encode(_heat_layer([heatmap], calm)))


def data_url(kind: Literal["jpeg", "png"], picture: bytes) -> str:
    """Return a picture as text that JSON or HTML can hold."""
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _jpeg(image: Grey | Colour) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(image), _JPEG_QUALITY))


def _heat_layer(heatmaps: Sequence[Heatmap], calm: bool) -> Colour:
    """Return RGBA. A map is not stretched to its peak, so one that peaks low stays cool."""
    size = (_LAYER_SIDE, _LAYER_SIDE)
    smooth = [cv2.resize(heat.astype(np.float32), size, interpolation=cv2.INTER_CUBIC) for heat in heatmaps]
    levels = np.asarray(np.nan_to_num(np.maximum.reduce(smooth)).clip(0, 1) * 255, np.uint8)
    return (_CALM if calm else _WARM).take(levels, axis=0)


@lru_cache(maxsize=64)
def _lettering(paragraph: str, width: int, *, large: bool) -> Grey:
    """Set a paragraph in white on black, wrapped to the width, and cut short if it is very long."""
    size = max(12, width // (32 if large else 46))
    margin = max(6, width // 64)
    space = size * 3 // 10
    lines = [np.zeros((size * 4 // 3, width), np.uint8)]
    left = margin
    for text in paragraph.encode(errors="replace").decode().split():  # OpenCV cannot take a lone surrogate.
        word = _word(text, size)[:, : max(width - 2 * margin, 0)]
        if left + word.shape[1] > width - margin and left > margin:
            if len(lines) == _MOST_LINES:
                break
            lines.append(np.zeros_like(lines[0]))
            left = margin
        lines[-1][:, left : left + word.shape[1]] = word
        left += word.shape[1] + space
    return np.concatenate([*lines, np.zeros((margin // 2, width), np.uint8)])


@lru_cache(maxsize=1024)
def _word(text: str, size: int) -> Grey:
    """Set one word. Reasons differ from film to film but share their words, and setting type is slow."""
    font = cv2.FontFace("sans")
    letters = np.zeros((size * 4 // 3, cv2.getTextSize((0, 0), text, (0, 0), font, size)[2] + 1), np.uint8)
    cv2.putText(letters, text, (0, size), (255,), font, size)
    return letters
