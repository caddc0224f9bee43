"""This package decodes a file into an upright grey film, and draws overlays on films."""

from cxr_triage.imaging.decode import decode, open_dicom, read_header
from cxr_triage.imaging.dicom import DicomFile
from cxr_triage.imaging.dicom.header import TaggedView, is_for_processing, patient_age, tagged_view
from cxr_triage.imaging.film import Film, Grey, Orientation, square
from cxr_triage.imaging.overlay import data_url, draw_overlay, film_jpeg, heat_png, overlay_jpeg
from cxr_triage.imaging.refusals import MAX_FILE_BYTES

__all__ = [
    "MAX_FILE_BYTES",
    "DicomFile",
    "Film",
    "Grey",
    "Orientation",
    "TaggedView",
    "data_url",
    "decode",
    "draw_overlay",
    "film_jpeg",
    "heat_png",
    "is_for_processing",
    "open_dicom",
    "overlay_jpeg",
    "patient_age",
    "read_header",
    "square",
    "tagged_view",
]
