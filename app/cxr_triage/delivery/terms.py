"""The codes, sentences and times of a result, which are the same in DICOM, HL7 and FHIR.

docs/conformance.md lists the private codes. They stand where the standard schemes have no term.
"""

import hashlib
from datetime import datetime, timedelta
from importlib.metadata import version

from cxr_triage.inference.manifest import NORMAL, PRIVATE_SCHEME, Code
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import in_words
from cxr_triage.worklist.message import MANUFACTURER, Action, OutboxMessage
from cxr_triage.worklist.outcome import StoredAssessment, StoredFinding

SOFTWARE_VERSION = version("cxr-triage")


def private_code(value: str, meaning: str) -> Code:
    """Make a term of our own scheme. A bundle may have any labels, so a value that is no word is hashed."""
    if not (value.isascii() and value.isidentifier()):
        value = hashlib.sha256(value.encode()).hexdigest()[:14]
    return Code(value=value, scheme=PRIVATE_SCHEME, meaning=meaning[:1].upper() + meaning[1:])


TRIAGE = private_code("triage", "AI chest X-ray triage")
PRIORITY = private_code("priority", "Reading priority")
URGENCY = private_code("urgency", "Urgency score")
CAUSE = private_code("cause", "Why it was not assessed")
WARNING = private_code("warning", "Warning")
LIMITS = private_code("limits", "Limits of the model")
PATTERN = private_code("pattern", "Likeliest pattern")

SUMMARY = Code(value="121111", scheme="DCM", meaning="Summary")
COMMENT = Code(value="121106", scheme="DCM", meaning="Comment")
PROBABILITY = Code(value="122157", scheme="DCM", meaning="Probability")
ALGORITHM_NAME = Code(value="111001", scheme="DCM", meaning="Algorithm Name")
ALGORITHM_VERSION = Code(value="111003", scheme="DCM", meaning="Algorithm Version")
DICOM_STUDY = Code(value="113014", scheme="DCM", meaning="Study")
LATERALITY = Code(value="272741003", scheme="SCT", meaning="Laterality")

_PRESENT = Code(value="52101004", scheme="SCT", meaning="Present")
_NOT_DETECTED = private_code("not_detected", "Not detected")
_BILATERAL = Code(value="51440002", scheme="SCT", meaning="Bilateral")
_SIDES = {
    ("patient", "left"): Code(value="7771000", scheme="SCT", meaning="Left"),
    ("patient", "right"): Code(value="24028007", scheme="SCT", meaning="Right"),
    ("patient", "both"): _BILATERAL,
    ("image", "left"): private_code("image_left", "Left of the image"),
    ("image", "right"): private_code("image_right", "Right of the image"),
    ("image", "both"): _BILATERAL,
}

_PATIENT_CONFLICT = "Films of another patient have the same Study Instance UID. Check whose films these are."


def priority_code(priority: Priority) -> Code:
    """Return the term for a reading priority."""
    return private_code(priority.value, in_words(priority))


def label_code(label: str) -> Code:
    """Return the term for a class. A pattern on a film is no diagnosis, so it is not the disease's code."""
    return private_code(label, in_words(label))


def cause_code(cause: str) -> Code:
    """Return the term for the refusal that kept a film from being assessed."""
    return private_code(cause, cause.replace("_", " "))


def presence_code(finding: StoredFinding) -> Code:
    """Say whether a finding was seen. The model rules nothing out, so it never says "absent"."""
    return _PRESENT if finding.present else _NOT_DETECTED


def side_code(finding: StoredFinding, assessment: StoredAssessment) -> Code | None:
    """Return a finding's side. The standard's left and right are the patient's, so the image's have ours."""
    return _SIDES[assessment.involvement.sides, finding.side] if finding.side else None


def probability_code(finding: StoredFinding) -> Code:
    """Return the term for a finding's probability."""
    return private_code(f"f_{finding.name}", f"Probability of {finding.words}")


def named_pattern(assessment: StoredAssessment, *, name_diseases: bool) -> Code | None:
    """Return the likeliest class, if diseases may be named and it would not call a doubtful film normal."""
    if not name_diseases or (assessment.label == NORMAL and not is_clear(assessment)):
        return None
    return label_code(assessment.label)


def is_clear(assessment: StoredAssessment) -> bool:
    """Say whether the model found nothing, in a film that it could judge well enough to call routine."""
    return assessment.priority is Priority.ROUTINE and not assessment.present


def standing_assessment(message: OutboxMessage) -> StoredAssessment | None:
    """Return what the model said, unless the message takes that back."""
    return None if message.action is Action.WITHDRAWAL else message.assessment


def headline(message: OutboxMessage) -> str:
    """Return the priority in capitals, or `WITHDRAWN`."""
    return "WITHDRAWN" if message.action is Action.WITHDRAWAL else in_words(message.priority).upper()


def summary(message: OutboxMessage) -> str:
    """Return what a reader must see first: the priority and its reason, and any correction or prior."""
    correction = " This replaces an earlier result." if message.action is Action.REPLACEMENT else ""
    prior = " This is a prior study, not a current one." if message.study.prior else ""
    return f"{headline(message)}: {message.reason}{correction}{prior}"


def warnings(message: OutboxMessage) -> list[str]:
    """Return a sentence for each reason to trust this result less."""
    assessment = standing_assessment(message)
    sentences = [warning.message for warning in assessment.warnings] if assessment else []
    return [*sentences, _PATIENT_CONFLICT] if message.study.patient_conflict else sentences


def limits(assessment: StoredAssessment) -> str:
    """Return what the model does not look for, or cannot rule out, as a sentence."""
    return f"{assessment.limits[:1].upper()}{assessment.limits[1:]}."


def algorithm(message: OutboxMessage) -> tuple[str, str]:
    """Return the name and the version of the model or, if no model saw the film, of this software."""
    if message.assessment is None:
        return MANUFACTURER, SOFTWARE_VERSION
    model = message.assessment.model
    return f"{MANUFACTURER} {model.name}", model.version


def time_of_result(message: OutboxMessage) -> datetime:
    """Return when the result was made, in whole seconds and in the film's zone or else this machine's.

    It is never before the film's own time, although the scanner's clock may run ahead.
    """
    made_at = message.created_at.astimezone(message.header.zone).replace(microsecond=0)
    taken_at = message.header.taken_at
    if taken_at is None:
        return made_at
    rounded_up = taken_at.replace(microsecond=0) + timedelta(seconds=bool(taken_at.microsecond))
    return max(made_at, rounded_up.replace(tzinfo=made_at.tzinfo))
