"""Bytes to an upright grey film, a film to model input, and a film with a heatmap to an overlay."""

from app.imaging.decode import decode, read_header
from app.imaging.film import Film, Grey, square
from app.imaging.limits import MAX_FILE_BYTES
from app.imaging.overlay import draw_overlay, film_jpeg, heat_png, overlay_jpeg

__all__ = [
    "MAX_FILE_BYTES",
    "Film",
    "Grey",
    "decode",
    "draw_overlay",
    "film_jpeg",
    "heat_png",
    "overlay_jpeg",
    "read_header",
    "square",
]
