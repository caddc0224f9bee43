"""The DICOM files that a PACS gets for a film, whichever way they travel."""

import io
from dataclasses import dataclass
from datetime import UTC, datetime

import imagecodecs
import numpy as np

from cxr_triage.errors import ChoiceError
from cxr_triage.imaging import open_dicom
from cxr_triage.triage.assessment import Assessment, findings_overlay
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.message import Action, OutboxMessage, Scope, Subscription
from cxr_triage.worklist.outcome import Outcome

REPORT = Subscription("report", Scope.FILM)
OVERLAY = Subscription(
    "overlay", Scope.FILM, needs_picture=True, actions=frozenset({Action.NEW, Action.REPLACEMENT})
)
REJECTION = Subscription("rejection", Scope.FILM, actions=frozenset({Action.REPLACEMENT, Action.WITHDRAWAL}))

SUBSCRIPTIONS = (REPORT, OVERLAY, REJECTION)
"""Each object is a message of its own, so that a PACS that refuses one SOP class still gets the others."""


@dataclass(frozen=True)
class ResultObject:
    """One DICOM file."""

    kind: str
    sop_class_uid: str
    sop_instance_uid: str
    content: bytes


def render(message: OutboxMessage, picture: bytes | None, *, name_diseases: bool) -> bytes:
    """Write the file that a message's kind asks for. `picture` is the JPEG that an overlay is drawn on."""
    overlay = None
    if picture and message.assessment:
        maps = [np.array(finding.map, np.float32) for finding in message.assessment.findings if finding.map]
        overlay = findings_overlay(imagecodecs.jpeg8_decode(picture), maps, message.priority, message.reason)
    return _encode(message, overlay, name_diseases).content


def result_objects(
    content: bytes, assessment: Assessment, overlay: bytes, *, name_diseases: bool
) -> list[ResultObject]:
    """Write the report and the overlay of a film that joins no worklist. Each call gives them new UIDs."""
    header = None if assessment.film.header is None else InstanceHeader.of(open_dicom(content))
    if not (header and header.study_uid and header.sop_instance_uid):
        raise ChoiceError("not_dicom", "DICOM results need a DICOM film with a study and an instance UID.")
    report = OutboxMessage.standalone(REPORT.kind, header, Outcome.of(assessment), at=datetime.now(UTC))
    messages = (report, report.replace(kind=OVERLAY.kind))
    return [_encode(message, overlay, name_diseases) for message in messages]


def _encode(message: OutboxMessage, overlay: bytes | None, name_diseases: bool) -> ResultObject:
    # highdicom is slow to load and large, and many deployments never need it.
    from cxr_triage.delivery.dicom.capture import build_capture
    from cxr_triage.delivery.dicom.rejection import build_rejection_note
    from cxr_triage.delivery.dicom.report import build_report

    if message.kind == OVERLAY.kind:
        assert overlay, "The outbox gives this kind its picture."
        dataset = build_capture(message, overlay)
    elif message.kind == REJECTION.kind:
        dataset = build_rejection_note(message)
    else:
        dataset = build_report(message, name_diseases=name_diseases)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return ResultObject(message.kind, dataset.SOPClassUID, dataset.SOPInstanceUID, file.getvalue())
