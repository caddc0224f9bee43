"""A DICOM file to the picture that a conforming viewer shows."""

from cxr_triage.errors import UnreadableFilmError
from cxr_triage.imaging.dicom.display import pixel_aspect, show
from cxr_triage.imaging.dicom.file import DicomFile, is_dicom
from cxr_triage.imaging.dicom.frame import stored_values
from cxr_triage.imaging.dicom.scope import check_scope
from cxr_triage.imaging.dicom.tags import Tags
from cxr_triage.imaging.film import Film, fit
from cxr_triage.imaging.refusals import multi_frame, truncated

__all__ = ["DicomFile", "is_dicom", "read_dicom"]


def read_dicom(content: bytes) -> Film:
    file = DicomFile(content)
    if file.pixel_data is None and file.cut_short:
        raise truncated()
    if file.pixel_data is None or not file.pixel_data.length:
        raise UnreadableFilmError("no_pixel_data", "The DICOM file has no pixel data.")
    tags = Tags.of_frame(file.header)
    if tags.number("NumberOfFrames", 1) > 1:
        raise multi_frame()
    check_scope(tags)
    shown = show(stored_values(file.pixel_data, tags), tags)
    return Film(fit(shown, pixel_aspect=pixel_aspect(tags)), file.header)
