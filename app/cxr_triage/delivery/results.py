"""One film's result, and the DICOM files that carry it."""

import io
import uuid
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pydantic import BaseModel
from pydicom import Dataset

from cxr_triage.delivery.outbox import Kind
from cxr_triage.delivery.source import UIDS, identity_of
from cxr_triage.errors import ChoiceError
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.prediction import Prediction

MANUFACTURER = "cxr-triage"

_NAMESPACE = uuid.UUID("6f0a6c0e-3f53-4f0b-9a51-c1d7b2e8a4d9")


class Result(BaseModel):
    """Waits in the outbox as JSON, so a field that is added to it needs a default."""

    source: dict[str, str]
    prediction: Prediction
    made_at: datetime

    @classmethod
    def of(cls, assessment: Assessment, *, explain: str | None = None) -> Self:
        source = identity_of(assessment.film.header or Dataset())
        if not (source["StudyInstanceUID"] and source["SOPInstanceUID"]):
            raise ChoiceError(
                "not_dicom", "DICOM results need a DICOM film with a study and an instance UID."
            )
        prediction = Prediction.of(assessment, explain=explain)
        return cls(source=source, prediction=prediction, made_at=datetime.now().astimezone())

    def uid(self, role: str) -> str:
        """The same whenever this model gives this film of this patient this priority and this heatmap."""
        film, answer = [self.source[keyword] for keyword in (*UIDS, "PatientID")], self.prediction
        facts = [*film, answer.model.name, answer.model.version, answer.priority, *answer.probabilities]
        if answer.explained != answer.label:
            facts.append(answer.explained)
        return derive_uid(role, *facts)


@dataclass(frozen=True)
class ResultObject:
    kind: Kind
    sop_class_uid: str
    sop_instance_uid: str
    content: bytes


def derive_uid(*facts: str) -> str:
    """PS3.5 B.2, which needs no registered root."""
    return f"2.25.{uuid.uuid5(_NAMESPACE, chr(10).join(facts)).int}"


def result_objects(assessment: Assessment, picture: bytes, *, explain: str | None) -> list[ResultObject]:
    """The report, then the overlay, which `picture` holds as a JPEG."""
    result = Result.of(assessment, explain=explain)
    return [encode(result), encode(result, picture)]


def encode(result: Result, picture: bytes | None = None) -> ResultObject:
    """The overlay if there is a picture, and otherwise the report."""
    # highdicom is slow to load and large, and many deployments never need it.
    from cxr_triage.delivery.capture import build_capture
    from cxr_triage.delivery.report import build_report

    kind, dataset = (
        (Kind.OVERLAY, build_capture(result, picture)) if picture else (Kind.REPORT, build_report(result))
    )
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return ResultObject(kind, dataset.SOPClassUID, dataset.SOPInstanceUID, file.getvalue())
