"""Bytes to an upright grey film, a film to model input, and a film with a heatmap to an overlay."""

from cxr_triage.imaging.decode import decode, read_header
from cxr_triage.imaging.film import Film, Grey, square
from cxr_triage.imaging.limits import MAX_FILE_BYTES
from cxr_triage.imaging.overlay import draw_overlay, film_jpeg, heat_png, overlay_jpeg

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
