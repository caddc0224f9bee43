"""What is taken from the header of a film, however carelessly that was filled in."""

import re
from datetime import date

from pydicom import Dataset
from pydicom.multival import MultiValue

from cxr_triage.worklist.header import highest_request
from cxr_triage.worklist.records import Arrival, Requested

UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_TEXTS = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription")
_DATES = ("StudyDate", "SeriesDate", "AcquisitionDate")

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_LONGEST_TEXT = 256
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", re.ASCII)
_ORIENTATION = re.compile(r"[APRLHF]{1,3}\\[APRLHF]{1,3}")
_REQUESTS: dict[str, Requested] = {"STAT": "STAT", "HIGH": "HIGH"}


def text_of(header: Dataset, keyword: str) -> str:
    """Empty if it is missing."""
    value = header.get(keyword) or ""
    text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
    return _UNPRINTABLE.sub("", text[:_LONGEST_TEXT]).strip()


def arrival_of(header: Dataset) -> Arrival:
    return Arrival(
        study_uid=text_of(header, "StudyInstanceUID"),
        sop_instance_uid=text_of(header, "SOPInstanceUID"),
        patient_id=text_of(header, "PatientID"),
        patient_name=text_of(header, "PatientName"),
        accession_number=text_of(header, "AccessionNumber"),
        taken_on=max(filter(None, (_date(header, keyword) for keyword in _DATES)), default=None),
        requested=_requested(header),
    )


def identity_of(header: Dataset) -> dict[str, str]:
    """What a result repeats of its film, by keyword.

    Names and identifiers stay as they are, since the PACS matches on them. Any other value that is not
    valid DICOM is left empty.
    """
    texts = {keyword: text_of(header, keyword) for keyword in (*UIDS, *_TEXTS, *_OPTIONAL)}
    dates = {keyword: _date(header, keyword) for keyword in ("PatientBirthDate", "StudyDate")}
    sex, time = text_of(header, "PatientSex").upper(), text_of(header, "StudyTime").replace(":", "")
    orientation = text_of(header, "PatientOrientation")
    return {
        **{keyword: text for keyword, text in texts.items() if text or keyword not in _OPTIONAL},
        **{keyword: day.isoformat().replace("-", "") if day else "" for keyword, day in dates.items()},
        "PatientSex": sex if sex in ("F", "M", "O") else "",
        "StudyTime": time if _TIME.fullmatch(time) else "",
        "PatientOrientation": orientation if _ORIENTATION.fullmatch(orientation) else "",
    }


def _date(header: Dataset, keyword: str) -> date | None:
    try:
        return date.fromisoformat(text_of(header, keyword).replace(".", ""))
    except ValueError:
        return None


def _requested(header: Dataset) -> Requested | None:
    """Modalities put it at the top level or in the items of Request Attributes Sequence."""
    items = header.get("RequestAttributesSequence") or ()
    orders = [order for order in (header, *items) if isinstance(order, Dataset)]
    return highest_request((_REQUESTS.get(text_of(order, "RequestedProcedurePriority").upper()) for order in orders))
