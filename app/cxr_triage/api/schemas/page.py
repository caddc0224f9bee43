"""What the page's own routes take and give. They are no part of the API, and change with the page."""

from typing import Annotated

from pydantic import BaseModel, Field

from cxr_triage.api.schemas.worklist import STUDY_ID_PATTERN, OpenedFilm
from cxr_triage.triage.priority import Priority

StudyId = Annotated[str, Field(pattern=STUDY_ID_PATTERN)]


class PageSetup(BaseModel):
    """What the page needs to know before it shows anything."""

    key: str = Field(description="The name of the reader's key.")
    shadow: bool = Field(description="The service is in shadow mode.")
    name_diseases: bool = Field(description="The page may show the classes, such as COVID-19.")
    max_bytes: int = Field(description="The largest file that the service takes.")
    findings: dict[str, str] = Field(
        description="The words for each finding that a reader can report, by name."
    )


class PresenceReport(BaseModel):
    """What a page has open."""

    study_id: StudyId | None = Field(description="The study, if any.")
    active: bool = Field(
        default=True, description="The reader is at the page, so the study is kept for them."
    )


class ClaimRequest(BaseModel):
    """The studies that a reader would take."""

    candidates: list[StudyId] | None = Field(
        default=None, max_length=1000, description="In order of preference. Without them, the whole queue."
    )
    unread_only: bool = Field(default=True, description="Skip the candidates that have been read meanwhile.")


class TriedFile(BaseModel):
    """The result for a dropped file, in the shape of a study with one film."""

    patient_name: str = Field(description="The name in a DICOM file.")
    patient_id: str = Field(description="The Patient ID in a DICOM file.")
    priority: Priority = Field(description="The model's priority, whatever an order asks for.")
    urgency: float | None = Field(description="Sorts files of one priority.")
    reason: str = Field(description="Why it has this priority, or why it was not assessed.")
    cause: str | None = Field(description="The error code, if it was not assessed.")
    films: list[OpenedFilm] = Field(description="The one film.")
