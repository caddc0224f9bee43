"""What the worklist takes from a DICOM header, however carelessly that was filled in."""

import re
from collections.abc import Iterable
from datetime import date, datetime, tzinfo
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.valuerep import TM

from cxr_triage.imaging import DicomFile, patient_age

RequestedPriority = Literal["STAT", "HIGH"]
"""The priorities of an order that raise a study, in DICOM's words."""

_REPEATED_TEXTS = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "AccessionNumber",
    "StudyID",
    "StudyDescription",
    "ReferringPhysicianName",
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_LONGEST_TEXT = 256
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", re.ASCII)
_UTC_OFFSET = re.compile(r"[+-](0\d|1[0-4])[0-5]\d", re.ASCII)

# Requested Procedure Priority belongs to the Modality Worklist, and no image module defines it. Equipment
# that passes it on copies it beside the order's other attributes, or uses one of its relatives.
_PRIORITY_KEYWORDS = (
    "RequestedProcedurePriority",
    "ReportingPriority",
    "ScheduledProcedureStepPriority",
    "StudyPriorityID",
)
_ORDER_SEQUENCES = (
    "RequestAttributesSequence",
    "ReferencedRequestSequence",
    "ScheduledProcedureStepSequence",
    "ScheduledStepAttributesSequence",
)


class Record(BaseModel):
    """An immutable value that is stored as JSON. A field that is added to one needs a default."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def replace(self, **changes: object) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)


class PatientId(Record):
    """A patient's number, and the authority that gave it out if that is known."""

    id: str = ""
    issuer: str = ""

    def matches(self, other: PatientId) -> bool:
        """Say whether both name one patient. Films often lack the issuer, so a missing one matches any."""
        same_issuer = self.issuer == other.issuer or not (self.issuer and other.issuer)
        return bool(self.id) and self.id == other.id and same_issuer


class Patient(PatientId):
    """A patient, with the name in DICOM's form: `Family^Given`."""

    name: str = ""
    birth_date: date | None = None
    sex: str = ""

    def is_same_person(self, other: Patient) -> bool:
        """Say whether two films of one study show one person. The name decides if the numbers cannot."""
        if self.id and self.id == other.id and self.issuer == other.issuer:
            return True
        may_be_same = self.matches(other) or not (self.id or other.id)
        return may_be_same and _plain_name(self.name) == _plain_name(other.name)


class InstanceHeader(Record):
    """The attributes of one DICOM instance that the worklist shows and that results repeat.

    Names and identifiers stay as they are, since a PACS matches on them. Any other value that is not valid
    DICOM is left empty. A time is DICOM's `HHMMSS.FFFFFF`, or a leading part of it.
    """

    study_uid: str
    sop_instance_uid: str
    series_uid: str = ""
    sop_class_uid: str = ""
    patient: Patient = Patient()
    accession_number: str = ""
    study_number: str = ""
    """Study ID (0020,0010), which is not the worklist's `id`."""
    referring_physician: str = ""
    study_description: str = ""
    series_description: str = ""
    study_date: date | None = None
    study_time: str = ""
    taken_on: date | None = None
    """The latest of the study's, the series' and the acquisition's dates."""
    taken_time: str = ""
    """The latest time of day that the header gives for `taken_on`."""
    utc_offset: str = ""
    """The zone of those times, as in `-0500`."""
    instance_number: str = ""
    view_position: str = ""
    station: str = ""
    manufacturer: str = ""
    age_years: float | None = None
    requested_priority: RequestedPriority | None = None
    character_set: tuple[str, ...] = ()
    """The values of Specific Character Set, which `encoded` is in."""
    encoded: dict[str, bytes] = {}
    """By keyword, the file's own bytes of each repeated text. Without them, write the text in UTF-8."""

    @classmethod
    def of(cls, file: DicomFile) -> Self:
        """Read the attributes from a file's parsed header."""
        header = file.header
        taken_on, taken_time = _taken(header)
        offset = text_of(header, "TimezoneOffsetFromUTC")
        character_set = text_of(header, "SpecificCharacterSet")
        stored = {keyword: file.stored_bytes(keyword) for keyword in _REPEATED_TEXTS}
        return cls(
            study_uid=text_of(header, "StudyInstanceUID"),
            sop_instance_uid=text_of(header, "SOPInstanceUID"),
            series_uid=text_of(header, "SeriesInstanceUID"),
            sop_class_uid=text_of(header, "SOPClassUID"),
            patient=_patient(header),
            accession_number=text_of(header, "AccessionNumber"),
            study_number=text_of(header, "StudyID"),
            referring_physician=text_of(header, "ReferringPhysicianName"),
            study_description=text_of(header, "StudyDescription"),
            series_description=text_of(header, "SeriesDescription"),
            study_date=_date(header, "StudyDate"),
            study_time=_time(header, "StudyTime"),
            taken_on=taken_on,
            taken_time=taken_time,
            utc_offset=offset if _UTC_OFFSET.fullmatch(offset) else "",
            instance_number=text_of(header, "InstanceNumber"),
            view_position=text_of(header, "ViewPosition").upper(),
            station=text_of(header, "StationName") or text_of(header, "PerformedStationAETitle"),
            manufacturer=text_of(header, "Manufacturer"),
            age_years=patient_age(header),
            requested_priority=_requested_priority(header),
            character_set=tuple(character_set.split("\\")) if character_set else (),
            encoded={keyword: value for keyword, value in stored.items() if 0 < len(value) <= 1024},
        )

    @property
    def zone(self) -> tzinfo | None:
        """Return the zone of the header's times, if it names one."""
        return datetime.strptime(self.utc_offset, "%z").tzinfo if self.utc_offset else None

    @property
    def taken_at(self) -> datetime | None:
        """Return when the film was taken. The time has a zone only if the header names one."""
        if self.taken_on is None:
            return None
        return datetime.combine(self.taken_on, TM(self.taken_time or "00"), self.zone)

    def for_patient(self, patient: Patient) -> Self:
        """Return the header under a patient's corrected details, which the file's bytes no longer spell."""
        if patient == self.patient:
            return self
        return self.replace(patient=patient, character_set=(), encoded={})

    def for_accession_number(self, number: str) -> Self:
        """Return the header under another accession number, which the file's bytes no longer spell."""
        if number == self.accession_number:
            return self
        return self.replace(accession_number=number, character_set=(), encoded={})


def text_of(header: Dataset, keyword: str) -> str:
    """Return an attribute as printable text of a bounded length. A missing one is empty."""
    value = header.get(keyword) or ""
    text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return _UNPRINTABLE.sub("", text[:_LONGEST_TEXT]).strip()


def highest_request(requests: Iterable[str | None]) -> RequestedPriority | None:
    """Return STAT or HIGH if an order asks for it. Every other priority raises nothing."""
    asked = set(requests)
    if "STAT" in asked:
        return "STAT"
    return "HIGH" if "HIGH" in asked else None


def _plain_name(name: str) -> list[str]:
    return name.casefold().replace("^", " ").replace("=", " ").split()


def _patient(header: Dataset) -> Patient:
    sex = text_of(header, "PatientSex").upper()
    return Patient(
        id=text_of(header, "PatientID"),
        issuer=text_of(header, "IssuerOfPatientID"),
        name=text_of(header, "PatientName"),
        birth_date=_date(header, "PatientBirthDate"),
        sex=sex if sex in ("F", "M", "O") else "",
    )


def _date(header: Dataset, keyword: str) -> date | None:
    try:
        return date.fromisoformat(text_of(header, keyword).replace(".", ""))
    except ValueError:
        return None


def _time(header: Dataset, keyword: str) -> str:
    time = text_of(header, keyword).replace(":", "")
    return time if _TIME.fullmatch(time) else ""


def _taken(header: Dataset) -> tuple[date | None, str]:
    moments = [
        (day, _time(header, f"{level}Time"))
        for level in ("Study", "Series", "Acquisition")
        if (day := _date(header, f"{level}Date"))
    ]
    if not moments:
        return None, ""
    day, time = max(moments)
    # Content Date may be that of a later export, so it can only refine the day's time.
    if _date(header, "ContentDate") == day:
        time = max(time, _time(header, "ContentTime"))
    return day, time


def _requested_priority(header: Dataset) -> RequestedPriority | None:
    orders = [header]
    for order in orders:  # The list grows as sequences are found within it.
        for keyword in _ORDER_SEQUENCES:
            orders.extend(item for item in order.get(keyword) or () if isinstance(item, Dataset))
    return highest_request(
        text_of(order, keyword).upper() for order in orders for keyword in _PRIORITY_KEYWORDS
    )
