"""What a DICOM header says about its film: what it shows, which way up it lies, and the patient's age."""

import math
import re
from datetime import date
from enum import StrEnum
from typing import Any

from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from cxr_triage.errors import NotFrontalChestError
from cxr_triage.imaging.film import Orientation


def _terms(words: str) -> frozenset[str]:
    return frozenset(words.split())


_OTHER_MODALITIES = _terms("BMD CT ECG ES GM IO IVOCT IVUS MG MR NM OCT OP OPT PT PX RTDOSE SEG SM US")

# Defined terms, then the meanings and the SNOMED CT and SNOMED RT codes of PS3.16 CID 4010.
_FRONTAL = _terms("AP PA FRONTAL ANTEROPOSTERIOR POSTEROANTERIOR 399348003 272479007 R10206 R10214")
_LATERAL = _terms(
    "LL RL LAT LATERAL LEFTLATERAL RIGHTLATERAL XTABLELATERAL "
    "399067008 399173006 399198007 R102CD R10236 R10232"
)

# Defined terms and code meanings of PS3.16 Annex L. Ribs and the sternum are often filmed as a chest.
_CHEST = _terms("CHEST THORAX LUNG")
_OTHER_PARTS = _terms(
    "ABDOMEN ABDOMENANDPELVIS ABDOMENPELVIS ANKLE ARM BLADDER BRAIN BREAST CALCANEUS CERVICALSPINE COCCYX "
    "CSPINE ELBOW EXTREMITY FACE FEMUR FIBULA FINGER FOOT FOREARM HAND HEAD HIP HUMERUS JAW KNEE LEG "
    "LOWERLEG LOWERLIMB LSPINE LSSPINE LUMBARSPINE MANDIBLE NECK ORBIT PATELLA PELVIS SACRUM SHOULDER "
    "SKULL SPINE SSPINE THIGH THORACICSPINE THUMB TIBIA TMJ TOE TSPINE UPPERARM UPPERLIMB WRIST"
)

_GROUPS = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"
_MACROS = (
    "FrameAnatomySequence",
    "FrameDisplayShutterSequence",
    "FramePixelDataPropertiesSequence",
    "FrameVOILUTSequence",
    "PatientOrientationInFrameSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)

_AGE = re.compile(r"(\d{1,3})([DWMY]?)")
_DAYS_IN_YEAR = 365.25
_UNITS_IN_YEAR = {"D": _DAYS_IN_YEAR, "W": _DAYS_IN_YEAR / 7, "M": 12, "Y": 1, "": 1}
_FILM_DATES = ("StudyDate", "AcquisitionDate", "ContentDate", "SeriesDate")


class Tags:
    """A header's attributes as plain values. One that is absent, empty or malformed reads as nothing.

    Given several datasets, it looks in each in turn.
    """

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets = datasets

    @classmethod
    def of_frame(cls, header: Dataset) -> Tags:
        """Look first in the functional groups, where enhanced objects keep these tags (PS3.3 C.7.6.16)."""
        groups = [group for keyword in _GROUPS for group in header.get(keyword, [])[:1]]
        return cls(*(item for group in groups for name in _MACROS for item in group.get(name, [])), header)

    def values(self, keyword: str) -> list[Any]:
        """Return an attribute's values as a list, however many it has."""
        for dataset in self._datasets:
            if keyword in dataset and not (element := dataset[keyword]).is_empty:
                several = element.VR == "SQ" or isinstance(element.value, MultiValue | list)
                return list(element.value) if several else [element.value]
        return []

    def items(self, keyword: str) -> list[Tags]:
        """Return the items of a sequence."""
        return [Tags(item) for item in self.values(keyword)]

    def text(self, keyword: str) -> str:
        """Return an attribute in capitals, with only its letters and digits."""
        return "".join(filter(str.isalnum, "".join(map(str, self.values(keyword))))).upper()

    def numbers(self, keyword: str) -> list[float]:
        """Return an attribute's numbers, or none if any of them is malformed or not finite."""
        try:
            numbers = [float(value) for value in self.values(keyword)]
        except TypeError, ValueError:
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def number(self, keyword: str, default: float) -> float:
        """Return an attribute's first number."""
        return next(iter(self.numbers(keyword)), default)

    def integer(self, keyword: str, default: int) -> int:
        """Return an attribute's first number, without its fraction."""
        return int(self.number(keyword, default))

    @property
    def byte_order(self) -> str:
        """The byte order of binary values, as numpy writes it."""
        return ">" if self._datasets[-1].original_encoding[1] is False else "<"


class TaggedView(StrEnum):
    """What the tags claim that a picture shows. People choose those tags, so the claim may be wrong."""

    FRONTAL = "frontal"
    """The view is AP or PA, and nothing names another part of the body."""
    UNSTATED = "unstated"
    """The tags are absent, blank or in local words."""
    LATERAL = "lateral"
    OTHER_PART = "other_part"
    OTHER_MODALITY = "other_modality"
    """The picture comes from a machine that takes no chest X-rays, such as a CT scanner."""

    def refusal(self) -> NotFrontalChestError | None:
        """Return the error that these tags justify, or None if they allow a frontal chest film."""
        if self not in _REFUSALS:
            return None
        code, cause = _REFUSALS[self]
        message = f"By its DICOM tags, {cause}. Only frontal chest films are assessed."
        return NotFrontalChestError(code, message)


_REFUSALS = {
    TaggedView.LATERAL: ("lateral_view", "it is a lateral view"),
    TaggedView.OTHER_PART: ("not_chest", "the body part examined is not the chest"),
    TaggedView.OTHER_MODALITY: ("not_chest", "its Modality is not that of a chest X-ray"),
}


def tagged_view(header: Dataset | None) -> TaggedView:
    """Say what the tags claim. Only standard terms count, and where they disagree the frontal chest wins."""
    if header is None:
        return TaggedView.UNSTATED
    tags = Tags.of_frame(header)
    if tags.text("Modality") in _OTHER_MODALITIES:
        return TaggedView.OTHER_MODALITY
    parts = {part.removesuffix("JOINT") for part in _said(tags, "BodyPartExamined", "AnatomicRegionSequence")}
    if parts & _OTHER_PARTS and not parts & _CHEST:
        return TaggedView.OTHER_PART
    views = _said(tags, "ViewPosition", "ViewCodeSequence")
    if views & _FRONTAL:
        return TaggedView.FRONTAL
    return TaggedView.LATERAL if views & _LATERAL else TaggedView.UNSTATED


def _said(tags: Tags, term: str, codes: str) -> set[str]:
    """Collect a plain attribute's term with the values and meanings of its coded twin."""
    coded = {code.text(part) for code in tags.items(codes) for part in ("CodeValue", "CodeMeaning")}
    return {tags.text(term), *coded}


def is_for_processing(header: Dataset) -> bool:
    """Say whether this is a detector's raw image, which is not meant to be read (PS3.3 C.8.11.1.1.1)."""
    return (
        Tags(header).text("PresentationIntentType") == "FORPROCESSING"
        or header.get("SOPClassUID") == uid.DigitalXRayImageStorageForProcessing
    )


def stored_orientation(header: Dataset) -> Orientation | None:
    """Read Patient Orientation. Of an oblique direction, the first letter counts (PS3.3 C.7.6.1.1.1)."""
    letters = [str(value).strip()[:1].upper() for value in Tags.of_frame(header).values("PatientOrientation")]
    if letters in (["L"], ["R"]):  # With no second value, nothing says that the film is not upright.
        letters.append("F")
    return Orientation.parse(letters)


def patient_age(header: Dataset | None) -> float | None:
    """Return the patient's age in years when the film was taken, or None if the header does not tell.

    Patient's Age comes first, since a scanner's clock may be wrong. An age of zero is also what some
    systems write for "unknown", so the dates overrule it.
    """
    if header is None:
        return None
    tags = Tags(header)
    match = _AGE.fullmatch(tags.text("PatientAge"))
    stated = int(match[1]) / _UNITS_IN_YEAR[match[2]] if match else None
    born = _date(tags, "PatientBirthDate")
    filmed = next(filter(None, (_date(tags, keyword) for keyword in _FILM_DATES)), None)
    if stated or born is None or filmed is None or filmed < born:
        return stated
    # Counting by the calendar makes the age whole on each birthday, whatever the leap years.
    months = 12 * (filmed.year - born.year) + filmed.month - born.month
    return months / 12 + (filmed.day - born.day) / _DAYS_IN_YEAR


def _date(tags: Tags, keyword: str) -> date | None:
    try:
        return date.fromisoformat(tags.text(keyword))
    except ValueError:
        return None
