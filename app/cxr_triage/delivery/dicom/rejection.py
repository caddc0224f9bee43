"""The rejection note of IHE IOCM, which asks a PACS to hide the objects of an earlier result."""

from highdicom import ko
from pydicom import Dataset
from pydicom.sr.codedict import codes

from cxr_triage.delivery import terms
from cxr_triage.delivery.dicom.capture import replaced_capture
from cxr_triage.delivery.dicom.instance import (
    common_arguments,
    device_context,
    join_study,
    plain,
    stand_in,
    study_reference,
)
from cxr_triage.delivery.dicom.report import replaced_report
from cxr_triage.worklist.message import Action, OutboxMessage


def build_rejection_note(message: OutboxMessage) -> Dataset:
    """Build a Key Object Selection (PS3.16 TID 2010) that names our own earlier objects, never the film.

    An archive must hide what is rejected for patient safety, as a result under the wrong patient is. It may
    keep showing, on request, what is rejected for quality, which suits a result that has been replaced.
    """
    assert message.replaces, "Only a replacement or a withdrawal rejects anything."
    rejected = [replaced_report(message)]
    evidence = [stand_in(rejected[0].sop_class_uid, rejected[0].sop_instance_uid)]
    if "overlay" in message.replaces.kinds:
        rejected.append(capture := replaced_capture(message))
        evidence.append(image := stand_in(capture.sop_class_uid, capture.sop_instance_uid))
        image.Rows = image.Columns = 1  # This is how highdicom tells an image from other objects.

    withdrawn = message.action is Action.WITHDRAWAL
    content = ko.KeyObjectSelection(
        codes.DCM.RejectedForPatientSafetyReasons if withdrawn else codes.DCM.RejectedForQualityReasons,
        evidence,
        observer_device_context=device_context(),
        description=plain(terms.summary(message)) if withdrawn else "A newer result replaces these objects.",
    )
    arguments = common_arguments(message, "rejection")
    arguments["series_description"] = f"AI triage rejection note: {'WITHDRAWN' if withdrawn else 'REPLACED'}"
    note = ko.KeyObjectSelectionDocument(evidence, content, series_number=9003, **arguments)
    for item in note.ContentSequence[-len(rejected) :]:
        del item.ConceptNameCodeSequence  # The template forbids the purpose that highdicom gives them.
    note.CurrentRequestedProcedureEvidenceSequence = [
        study_reference(message.replaces.header.study_uid, rejected)
    ]
    join_study(note, message)
    return note
