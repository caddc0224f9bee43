"""What our DICOM objects have in common: their maker, their time, and their film's patient and study.

highdicom refuses or rewrites values that real films carry. So it builds each object around stand-ins, and
`join_study` then puts the film's own values in.
"""

from collections.abc import Iterable
from datetime import date
from typing import Any

from anyascii import anyascii
from highdicom import ContributingEquipment, sr
from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.uid import SecondaryCaptureImageStorage

from cxr_triage.delivery import terms
from cxr_triage.inference.manifest import Code
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.message import MANUFACTURER, FilmReference, OutboxMessage, derive_uid

STAND_IN_UID = derive_uid("stand-in")

_TYPE_2 = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
_TYPE_3 = ("IssuerOfPatientID", "StudyDescription")
_LONGEST_STRING = 64


def plain(text: str) -> str:
    """Spell our own text in ASCII, which is valid in whatever character set the film's names need."""
    return str(anyascii(text))


def long_string(text: str) -> str:
    """Fit our own text into the value representation LO."""
    return " ".join(plain(text).replace("\\", "/").split())[:_LONGEST_STRING].strip()


def concept(code: Code) -> sr.CodedConcept:
    """Return a term as an item of a code sequence."""
    return sr.CodedConcept(long_string(code.value), long_string(code.scheme), long_string(code.meaning))


def device_context() -> sr.ObserverContext:
    """Say that a device made the content, and not a person (PS3.16 TID 1002)."""
    device = sr.DeviceObserverIdentifyingAttributes(derive_uid("device"), name=MANUFACTURER)
    return sr.ObserverContext(codes.DCM.Device, device)


def common_arguments(message: OutboxMessage, role: str) -> dict[str, Any]:
    """Return the arguments that highdicom takes for any object. `role` is what the object is for."""
    return {
        "series_instance_uid": message.uid(f"{role} series"),
        "sop_instance_uid": message.uid(role),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": terms.SOFTWARE_VERSION,
        "series_description": f"AI triage {role}: {terms.headline(message)}",
    }


def stand_in(
    sop_class_uid: str = SecondaryCaptureImageStorage, sop_instance_uid: str = STAND_IN_UID
) -> Dataset:
    """Return an instance with no patient, for highdicom to refer to."""
    instance = Dataset()
    for keyword in (*_TYPE_2, "StudyDate", "StudyTime"):
        setattr(instance, keyword, None)
    instance.StudyInstanceUID = STAND_IN_UID
    instance.SeriesInstanceUID = STAND_IN_UID
    instance.SOPClassUID = sop_class_uid
    instance.SOPInstanceUID = sop_instance_uid
    return instance


def film_of(message: OutboxMessage) -> FilmReference | None:
    """Return the message's film, unless it lacks one of the UIDs that a reference must have."""
    film = FilmReference.model_validate(message.header, from_attributes=True)
    return film if film.series_uid and film.sop_class_uid else None


def sop_reference(instance: FilmReference) -> Dataset:
    """Refer to an instance by the SOP Instance Reference Macro (PS3.3 Table 10-11)."""
    item = Dataset()
    put(item, "ReferencedSOPClassUID", instance.sop_class_uid)
    put(item, "ReferencedSOPInstanceUID", instance.sop_instance_uid)
    return item


def study_reference(study_uid: str, instances: Iterable[FilmReference]) -> Dataset:
    """Refer to instances of one study, each in a series of its own (PS3.3 Table C.17-3)."""
    study = Dataset()
    put(study, "StudyInstanceUID", study_uid)
    study.ReferencedSeriesSequence = []
    for instance in instances:
        series = Dataset()
        put(series, "SeriesInstanceUID", instance.series_uid)
        series.ReferencedSOPSequence = [sop_reference(instance)]
        study.ReferencedSeriesSequence.append(series)
    return study


def join_study(instance: Dataset, message: OutboxMessage) -> None:
    """Give an object its film's patient and study, its time, and the algorithm that made it."""
    header = message.header
    put(instance, "StudyInstanceUID", header.study_uid)
    put(instance, "StudyDate", _date(header.study_date))
    put(instance, "StudyTime", header.study_time)
    put(instance, "PatientBirthDate", _date(header.patient.birth_date))
    put(instance, "PatientSex", header.patient.sex)
    _repeat_texts(instance, header)

    # An object has one zone for all its times, the study's included.
    made_at = terms.time_of_result(message)
    for level in ("InstanceCreation", "Series", "Content"):
        put(instance, f"{level}Date", _date(made_at))
        put(instance, f"{level}Time", f"{made_at:%H%M%S}")
    instance.TimezoneOffsetFromUTC = f"{made_at:%z}"
    instance.ContributingEquipmentSequence = [_algorithm(message)]


def put(dataset: Dataset, keyword: str, value: str | bytes) -> None:
    """Set an attribute as the film has it, valid or not."""
    dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))


def _repeat_texts(instance: Dataset, header: InstanceHeader) -> None:
    """Repeat the film's own bytes, since a PACS matches on them and decoding them may not be reversible."""
    texts = {
        "PatientName": header.patient.name,
        "PatientID": header.patient.id,
        "IssuerOfPatientID": header.patient.issuer,
        "AccessionNumber": header.accession_number,
        "StudyID": header.study_number,
        "StudyDescription": header.study_description,
        "ReferringPhysicianName": header.referring_physician,
    }
    if header.encoded:
        character_set = "\\".join(header.character_set)
        values = {
            keyword: header.encoded.get(keyword) or plain(text).encode() for keyword, text in texts.items()
        }
    else:
        character_set = "" if "".join(texts.values()).isascii() else "ISO_IR 192"
        values = {keyword: text.encode() for keyword, text in texts.items()}
    if character_set:
        put(instance, "SpecificCharacterSet", character_set)
    for keyword, value in values.items():
        if value or keyword not in _TYPE_3:
            put(instance, keyword, value)


def _algorithm(message: OutboxMessage) -> Dataset:
    """Name the algorithm as IHE AI Results asks: with its own manufacturer, name, version and UID."""
    name, version = terms.algorithm(message)
    equipment = ContributingEquipment(
        MANUFACTURER,
        codes.DCM.ProcessingEquipment,
        manufacturer_model_name=long_string(name),
        software_versions=long_string(version),
    )
    equipment.DeviceUID = derive_uid("algorithm", name, version)
    return equipment


def _date(day: date | None) -> str:
    return f"{day.year:04}{day:%m%d}" if day else ""
