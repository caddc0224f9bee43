"""The overlay as a Secondary Capture image."""

import imagecodecs
from highdicom.sc import SCImage
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from cxr_triage.delivery import terms
from cxr_triage.delivery.dicom.instance import (
    STAND_IN_UID,
    common_arguments,
    film_of,
    join_study,
    plain,
    put,
    sop_reference,
)
from cxr_triage.triage.wording import NOTICE
from cxr_triage.worklist.message import FilmReference, OutboxMessage


def build_capture(message: OutboxMessage, overlay: bytes) -> Dataset:
    """Wrap an overlay's JPEG. The pixels are stored uncompressed, which every PACS takes."""
    capture = SCImage(
        imagecodecs.jpeg8_decode(overlay),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=STAND_IN_UID,
        series_number=9002,
        **common_arguments(message, "overlay"),
    )
    join_study(capture, message)
    put(capture, "PatientOrientation", "\\".join(message.orientation))
    capture.BodyPartExamined = "CHEST"
    capture.ConversionType = "WSD"
    capture.LossyImageCompression = "01"
    capture.DateOfSecondaryCapture = capture.ContentDate
    capture.TimeOfSecondaryCapture = capture.ContentTime
    if film := film_of(message):
        capture.SourceImageSequence = [sop_reference(film)]
    capture.DerivationDescription = "Heatmap over a reduced copy of the source image, with a caption under it"
    capture.ImageComments = plain(f"{NOTICE} {terms.summary(message)}")
    return capture


def replaced_capture(message: OutboxMessage) -> FilmReference:
    """Return the UIDs of the overlay that this message replaces or withdraws."""
    return FilmReference(
        series_uid=message.replaced_uid("overlay series"),
        sop_class_uid=SecondaryCaptureImageStorage,
        sop_instance_uid=message.replaced_uid("overlay"),
    )
