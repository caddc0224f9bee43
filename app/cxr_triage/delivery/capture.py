"""The overlay as a Secondary Capture image."""

import imagecodecs
from highdicom.sc import SCImage
from pydicom import Dataset

from cxr_triage.delivery.results import Result
from cxr_triage.ingest.instance import common_arguments, join_study, put, reference, stand_in
from cxr_triage.triage.wording import NOTICE


def build_capture(result: Result, picture: bytes) -> Dataset:
    """Uncompressed, which is the one transfer syntax that every PACS takes."""
    capture = SCImage(
        imagecodecs.jpeg8_decode(picture),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=stand_in(result).StudyInstanceUID,
        series_number=9002,
        **common_arguments(result, "overlay"),
    )
    join_study(capture, result)
    put(capture, "PatientOrientation", result.source["PatientOrientation"])
    capture.BodyPartExamined, capture.ConversionType, capture.LossyImageCompression = "CHEST", "WSD", "01"
    capture.DateOfSecondaryCapture, capture.TimeOfSecondaryCapture = capture.ContentDate, capture.ContentTime
    capture.SourceImageSequence = [reference(result)]
    capture.DerivationDescription = "Grad-CAM++ heatmap over a reduced copy of the source image"
    capture.ImageComments = f"{NOTICE} {result.prediction.reason}"
    return capture
