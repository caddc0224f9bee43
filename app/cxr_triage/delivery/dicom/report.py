"""The result as a Comprehensive 3D SR, after TID 1500 of PS3.16."""

from collections.abc import Iterator

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import Comprehensive3DSRStorage

from cxr_triage.delivery import terms
from cxr_triage.delivery.dicom.instance import (
    common_arguments,
    concept,
    device_context,
    film_of,
    join_study,
    plain,
    sop_reference,
    stand_in,
    study_reference,
)
from cxr_triage.inference.manifest import NORMAL, OPACITY_SPEC, PRIVATE_SCHEME, Code
from cxr_triage.triage.wording import NOTICE, in_words
from cxr_triage.worklist.message import MANUFACTURER, Action, FilmReference, OutboxMessage
from cxr_triage.worklist.outcome import StoredAssessment

_NO_DISEASE = (NORMAL, OPACITY_SPEC.code.value)
"""These classes describe the film and name no disease."""

_INVOLVED = {
    "total": terms.private_code("involved", "Share of the lungs with opacity"),
    "patient right": terms.private_code("involved_r", "Share of the right lung with opacity"),
    "patient left": terms.private_code("involved_l", "Share of the left lung with opacity"),
    "image right": terms.private_code("involved_img_r", "Share of the lung on image right with opacity"),
    "image left": terms.private_code("involved_img_l", "Share of the lung on image left with opacity"),
}


def build_report(message: OutboxMessage, *, name_diseases: bool) -> Dataset:
    """Build the SR of a result, of a film that was not assessed, or of a withdrawal."""
    group = _measurement_group(message, name_diseases)
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=device_context()),
        procedure_reported=codes.LN.XRUnspecifiedBodyRegion,
        imaging_measurements=[group],
    )
    # A viewer shows the items in their order, and a reader should not have to scroll for this one.
    content[0].ContentSequence = [_text(terms.SUMMARY, terms.summary(message)), *content[0].ContentSequence]
    scheme = CodingSchemeIdentificationItem(
        PRIVATE_SCHEME, name="cxr-triage terms", responsible_organization=MANUFACTURER
    )
    report = sr.Comprehensive3DSR(
        [stand_in()],
        content,
        series_number=9001,
        is_complete=True,
        is_final=False,
        is_verified=False,
        coding_schemes=[scheme],
        record_evidence=False,
        **common_arguments(message, "report"),
    )
    report.ContinuityOfContent = "SEPARATE"  # Otherwise a viewer runs the items together as one sentence.
    join_study(report, message)
    if film := film_of(message):
        image = sr.SourceImageForMeasurementGroup(stand_in().SOPClassUID, stand_in().SOPInstanceUID)
        image.ReferencedSOPSequence = [sop_reference(film)]
        report.ContentSequence[-1].ContentSequence[0].ContentSequence.append(image)
        report.CurrentRequestedProcedureEvidenceSequence = [study_reference(message.header.study_uid, [film])]
    if message.replaces:
        earlier = study_reference(message.replaces.header.study_uid, [replaced_report(message)])
        report.PredecessorDocumentsSequence = [earlier]
    return report


def replaced_report(message: OutboxMessage) -> FilmReference:
    """Return the UIDs of the SR that this message replaces or withdraws."""
    return FilmReference(
        series_uid=message.replaced_uid("report series"),
        sop_class_uid=Comprehensive3DSRStorage,
        sop_instance_uid=message.replaced_uid("report"),
    )


def _measurement_group(
    message: OutboxMessage, name_diseases: bool
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Put the whole result into one group of TID 1501."""
    assessment = terms.standing_assessment(message)
    finding = assessment and _main_finding(assessment, name_diseases)
    name, version = terms.algorithm(message)
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(message.uid("tracking"), "Chest X-ray triage"),
        finding_type=concept(finding) if finding else None,
        finding_sites=[sr.FindingSite(codes.SCT.Chest)],
        algorithm_id=sr.AlgorithmIdentification(plain(name), plain(version)),
        measurements=list(_measurements(assessment, name_diseases)) if assessment else None,
        qualitative_evaluations=list(_evaluations(message)),
    )
    group[0].ContinuityOfContent = "SEPARATE"
    items = group[0].ContentSequence
    items.append(_text(terms.SUMMARY, message.reason))
    items.extend([_text(terms.WARNING, warning) for warning in terms.warnings(message)])
    if assessment:
        items.append(_text(terms.LIMITS, terms.limits(assessment)))
    items.append(_text(terms.COMMENT, NOTICE))
    return group


def _main_finding(assessment: StoredAssessment, name_diseases: bool) -> Code | None:
    if pattern := terms.named_pattern(assessment, name_diseases=name_diseases):
        return pattern
    if present := [finding for finding in assessment.findings if finding.present]:
        return min(present, key=lambda finding: (finding.priority.rank, -finding.probability)).code
    return terms.label_code(NORMAL) if terms.is_clear(assessment) else None


def _evaluations(message: OutboxMessage) -> Iterator[sr.QualitativeEvaluation]:
    if message.action is Action.WITHDRAWAL:
        return
    yield sr.QualitativeEvaluation(concept(terms.PRIORITY), concept(terms.priority_code(message.priority)))
    if message.cause:
        yield sr.QualitativeEvaluation(concept(terms.CAUSE), concept(terms.cause_code(message.cause)))
    if message.assessment is None:
        return
    for finding in message.assessment.findings:
        evaluation = sr.QualitativeEvaluation(concept(finding.code), concept(terms.presence_code(finding)))
        if side := terms.side_code(finding, message.assessment):
            laterality = sr.CodeContentItem(concept(terms.LATERALITY), concept(side), "HAS CONCEPT MOD")
            evaluation[0].ContentSequence = [laterality]
        yield evaluation


def _measurements(assessment: StoredAssessment, name_diseases: bool) -> Iterator[sr.Measurement]:
    for finding in assessment.findings:
        yield _number(terms.probability_code(finding), finding.probability)
    for label, probability in assessment.probabilities.items():
        if name_diseases or label in _NO_DISEASE:
            yield _number(
                terms.private_code(f"p_{label}", f"Probability of class {in_words(label)}"), probability
            )
    yield _number(terms.URGENCY, assessment.urgency)
    lungs = assessment.involvement
    yield _number(_INVOLVED["total"], lungs.total)
    yield _number(_INVOLVED[f"{lungs.sides} right"], lungs.right)
    yield _number(_INVOLVED[f"{lungs.sides} left"], lungs.left)


def _number(name: Code, value: float) -> sr.Measurement:
    return sr.Measurement(concept(name), round(value, 4), codes.UCUM.NoUnits)


def _text(name: Code, text: str) -> sr.TextContentItem:
    return sr.TextContentItem(concept(name), plain(text), "CONTAINS")
