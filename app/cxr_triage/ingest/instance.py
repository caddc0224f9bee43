"""What the report and the overlay have in common: their maker, their time, and their film's study."""

from importlib.metadata import version
from typing import Any

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import SecondaryCaptureImageStorage

from cxr_triage.delivery.results import MANUFACTURER, Result

_VERSION = version("cxr-triage")
_TYPE_2 = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
_NOT_THE_STUDY = ("SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID", "PatientOrientation")


def common_arguments(result: Result, role: str) -> dict[str, Any]:
    return {
        "series_instance_uid": result.uid(f"{role} series"),
        "sop_instance_uid": result.uid(role),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": _VERSION,
        "series_description": f"AI triage {role}: {result.prediction.priority.upper()}",
    }


def stand_in(result: Result) -> Dataset:
    """The film without its patient. highdicom refuses, or warns of, values that real films do carry."""
    film = Dataset()
    for keyword in (*_TYPE_2, "StudyDate", "StudyTime"):
        setattr(film, keyword, None)
    film.StudyInstanceUID = film.SeriesInstanceUID = film.SOPInstanceUID = result.uid("stand-in")
    film.SOPClassUID = SecondaryCaptureImageStorage
    return film


def reference(result: Result) -> Dataset:
    """To the film."""
    item = Dataset()
    put(item, "ReferencedSOPClassUID", result.source["SOPClassUID"])
    put(item, "ReferencedSOPInstanceUID", result.source["SOPInstanceUID"])
    return item


def join_study(instance: Dataset, result: Result) -> None:
    for keyword, text in result.source.items():
        if keyword not in _NOT_THE_STUDY:
            put(instance, keyword, text)
    if not result.model_dump_json().isascii():
        instance.SpecificCharacterSet = "ISO_IR 192"
    day, time = f"{result.made_at:%Y%m%d %H%M%S}".split()
    instance.ContentDate = instance.InstanceCreationDate = day
    instance.ContentTime = instance.InstanceCreationTime = time
    # It holds the time of day, and a retry must send the same bytes.
    del instance.ContributingEquipmentSequence


def put(dataset: Dataset, keyword: str, text: str) -> None:
    """As the film has it, valid or not."""
    dataset.add(DataElement(keyword, dictionary_VR(keyword), text, validation_mode=config.IGNORE))
