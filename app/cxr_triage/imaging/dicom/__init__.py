"""This package turns a DICOM file into the picture that a conforming viewer shows."""

from cxr_triage.errors import UnreadableFilmError
from cxr_triage.imaging.dicom.display import render
from cxr_triage.imaging.dicom.file import DicomFile, is_dicom
from cxr_triage.imaging.dicom.header import (
    TaggedView,
    Tags,
    is_for_processing,
    stored_orientation,
    tagged_view,
)
from cxr_triage.imaging.dicom.pixels import stored_values
from cxr_triage.imaging.film import Film
from cxr_triage.imaging.refusals import multi_frame, truncated

__all__ = ["DicomFile", "decode_dicom", "is_dicom"]


def decode_dicom(file: DicomFile) -> Film:
    """Decode any projection radiograph, whatever view and body part its tags name."""
    if file.pixel_data is None and file.cut_short:
        raise truncated()
    if file.pixel_data is None or not file.pixel_data.length:
        raise UnreadableFilmError("no_pixel_data", "The DICOM file has no pixel data.")
    tags = Tags.of_frame(file.header)
    if tags.number("NumberOfFrames", 1) > 1:
        raise multi_frame()
    view = tagged_view(file.header)
    if view is TaggedView.OTHER_MODALITY and (refusal := view.refusal()):
        raise refusal
    if is_for_processing(file.header):
        message = "This is the detector's raw image (FOR PROCESSING). Send the one FOR PRESENTATION."
        raise UnreadableFilmError("for_processing", message)
    orientation = stored_orientation(file.header)
    film = Film(render(stored_values(file, tags), tags), file.header, orientation)
    return film.turned(orientation.turn_to_upright) if orientation else film
