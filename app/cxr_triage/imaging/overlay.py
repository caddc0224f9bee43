"""A heatmap drawn over its film."""

import textwrap
from functools import lru_cache

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging.film import READABLE_SIDE, Grey, fit

Colour = NDArray[np.uint8]
Heatmap = NDArray[np.floating]

_LAYER_SIDE = 96
_JPEG_QUALITY = 85
_CAPTION_LINES = 3


def _palette(colours: int, first: int, last: int, *, opacity: float) -> Colour:
    """RGBA, from clear to under half opaque, so that the anatomy shows everywhere."""
    bgr = cv2.applyColorMap(np.linspace(first, last, 256).astype(np.uint8), colours).reshape(256, 3)
    alpha = np.interp(np.arange(256), [25, 140, 255], [0, 0.74 * opacity, opacity]) * 255
    return np.column_stack([bgr[:, ::-1], alpha]).astype(np.uint8)


_WARM = _palette(cv2.COLORMAP_TURBO, 40, 235, opacity=0.45)
_CALM = _palette(cv2.COLORMAP_WINTER, 60, 200, opacity=0.3)
"""For the evidence that a film is clear, which in red would read as disease."""


def draw_overlay(pixels: Grey, heatmap: Heatmap, *, caption: str, calm: bool = False) -> Colour:
    """RGB at the film's own aspect. The caption lies on a strip over its foot, so nothing is shifted."""
    film = fit(pixels, at_least=READABLE_SIDE)
    size = film.shape[::-1]
    layer = _heat_layer(heatmap, calm)
    alpha = layer[..., 3]
    tint = cv2.multiply(layer[..., :3], cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB), scale=1 / 255)
    dimmed = cv2.multiply(film, cv2.resize(255 - alpha, size), scale=1 / 255)
    overlay = np.asarray(cv2.cvtColor(dimmed, cv2.COLOR_GRAY2RGB), np.uint8)
    cv2.add(overlay, cv2.resize(tint, size), dst=overlay)
    letters = _lettering(caption, size[0])[: len(overlay)]
    strip = overlay[-len(letters) :]
    cv2.addWeighted(strip, 0.3, letters, 1, 0, dst=strip)
    return overlay


def overlay_jpeg(pixels: Grey, heatmap: Heatmap, *, caption: str, calm: bool = False) -> bytes:
    return _jpeg(draw_overlay(pixels, heatmap, caption=caption, calm=calm))


def film_jpeg(pixels: Grey) -> bytes:
    """The film alone, for a page that lays `heat_png` over it."""
    return _jpeg(pixels)


def heat_png(heatmap: Heatmap, *, calm: bool = False) -> bytes:
    """The overlay's colour alone, small and translucent, to be stretched over the whole film."""
    return bytes(imagecodecs.png_encode(_heat_layer(heatmap, calm)))


def _jpeg(image: Grey | Colour) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(image), _JPEG_QUALITY))


def _heat_layer(heatmap: Heatmap, calm: bool) -> Colour:
    """RGBA."""
    smooth = cv2.resize(heatmap.astype(np.float32), (_LAYER_SIDE, _LAYER_SIDE), interpolation=cv2.INTER_CUBIC)
    levels = np.asarray(np.nan_to_num(smooth).clip(0, 1) * 255, np.uint8)
    return (_CALM if calm else _WARM).take(levels, axis=0)


@lru_cache(maxsize=64)
def _lettering(caption: str, width: int) -> Colour:
    """White on black, wrapped to the width and cut short if it would cover too much."""
    caption = caption.encode(errors="replace").decode()  # OpenCV cannot take a lone surrogate.
    font, size = cv2.FontFace("sans"), max(12, width // 32)
    margin, leading = size // 2, size * 5 // 4
    for columns in range(max(3 * width // size, 8), 7, -2):
        lines = textwrap.wrap(caption, columns, max_lines=_CAPTION_LINES, placeholder="…")
        if all(cv2.getTextSize((0, 0), line, (0, 0), font, size)[2] <= width - 2 * margin for line in lines):
            break
    letters = np.zeros((leading * len(lines) + margin, width, 3), np.uint8)
    for row, line in enumerate(lines):
        cv2.putText(letters, line, (margin, size + margin // 2 + row * leading), (255, 255, 255), font, size)
    return letters
