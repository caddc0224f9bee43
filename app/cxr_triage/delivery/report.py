"""The result as a Comprehensive 3D SR, after TID 1500 of PS3.16."""

from collections.abc import Iterator

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from cxr_triage.delivery import codes as private
from cxr_triage.delivery.results import MANUFACTURER, Result, derive_uid
from cxr_triage.ingest.instance import common_arguments, join_study, put, reference, stand_in
from cxr_triage.triage.prediction import Prediction
from cxr_triage.triage.wording import NOTICE


def build_report(result: Result) -> Dataset:
    film = stand_in(result)
    device = sr.DeviceObserverIdentifyingAttributes(derive_uid("device"), name=MANUFACTURER)
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=codes.LN.XRUnspecifiedBodyRegion,
        imaging_measurements=[_group(result, film)],
    )
    report = sr.Comprehensive3DSR(
        [film],
        content,
        series_number=9001,
        is_complete=True,
        is_final=False,
        is_verified=False,
        coding_schemes=[private.declaration()],
        **common_arguments(result, "report"),
    )
    join_study(report, result)
    study = report.CurrentRequestedProcedureEvidenceSequence[0]
    series = study.ReferencedSeriesSequence[0]
    image = report.ContentSequence[-1].ContentSequence[0].ContentSequence[-1]
    put(study, "StudyInstanceUID", result.source["StudyInstanceUID"])
    put(series, "SeriesInstanceUID", result.source["SeriesInstanceUID"])
    series.ReferencedSOPSequence, image.ReferencedSOPSequence = [reference(result)], [reference(result)]
    return report


def _group(result: Result, film: Dataset) -> sr.MeasurementsAndQualitativeEvaluations:
    prediction = result.prediction
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(result.uid("tracking"), "Chest X-ray triage"),
        finding_type=private.finding_code(prediction.label),
        finding_sites=[sr.FindingSite(codes.SCT.Chest)],
        algorithm_id=sr.AlgorithmIdentification(
            f"{MANUFACTURER} {prediction.model.name}", prediction.model.version
        ),
        measurements=list(_measurements(prediction)),
        qualitative_evaluations=[
            sr.QualitativeEvaluation(private.PRIORITY, private.priority_code(prediction.priority))
        ],
    )
    group[0].ContentSequence.extend(
        [
            sr.TextContentItem(codes.DCM.Summary, prediction.reason, "CONTAINS"),
            sr.TextContentItem(codes.DCM.Comment, NOTICE, "CONTAINS"),
            sr.SourceImageForMeasurementGroup(film.SOPClassUID, film.SOPInstanceUID),
        ]
    )
    return group


def _measurements(prediction: Prediction) -> Iterator[sr.Measurement]:
    for label, probability in prediction.probabilities.items():
        yield _number(private.probability_code(label), probability)
    yield _number(private.URGENCY, prediction.urgency)
    lungs = prediction.involvement
    yield _number(private.INVOLVED["total"], lungs.total)
    yield _number(private.INVOLVED[f"{lungs.sides} right"], lungs.right)
    yield _number(private.INVOLVED[f"{lungs.sides} left"], lungs.left)


def _number(name: Code, value: float) -> sr.Measurement:
    return sr.Measurement(name, round(value, 4), codes.UCUM.NoUnits)
