"""What the worklist's routes take and give."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cxr_triage.imaging import data_url, heat_png
from cxr_triage.imaging.overlay import faded
from cxr_triage.inference.manifest import NORMAL
from cxr_triage.triage.prediction import Prediction
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import in_words
from cxr_triage.worklist.header import InstanceHeader, RequestedPriority
from cxr_triage.worklist.listing import Status, StudyRow
from cxr_triage.worklist.outcome import Outcome, Rows, StoredAssessment
from cxr_triage.worklist.ranking import priority_of_rank

STUDY_ID_PATTERN = "^[0-9a-f]{32}$"
MOST_FILMS = 50
"""An opened study shows no more, in case a CT was sent by mistake."""
OTHER_FINDING = "other"
"""The name under which a reader reports something that the model does not look for."""

Revision = Annotated[int, Field(ge=0, lt=2**31)]

_PRINTABLE = r"^[^\x00-\x1f]*$"
_PICTURE_EXAMPLE = "data:image/png;base64,iVBORw0KGgo..."


class StudyQuery(BaseModel):
    """The query of `GET /v1/worklist`."""

    model_config = ConfigDict(extra="ignore")

    status: Status = Field(
        "unread", description="`unread` studies come in reading order. `read` and `all` come newest first."
    )
    priority: list[Priority] = Field([], description="Only these priorities. Repeat it for several.")
    prior: bool | None = Field(None, description="Only priors, or only current studies. Omit it for both.")
    study_uid: str | None = Field(None, pattern=_PRINTABLE, description="Only this Study Instance UID.")
    search: str = Field(
        "",
        max_length=200,
        pattern=_PRINTABLE,
        description="Words in the name, patient ID or accession number, whatever their case or accents. The "
        "closest matches come first. Add `status=all` to find a patient who has been read.",
    )
    limit: int = Field(50, ge=1, le=1000, description="The most studies to give.")
    offset: int = Field(0, ge=0, le=10**9, description="How many studies to skip.")


class ReadingRequest(BaseModel):
    """A radiologist's reading of a study."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"agrees": True}]})

    agrees: bool | None = Field(None, description="Whether the reader agrees with the result, if they say.")
    findings: dict[str, bool] | None = Field(
        None,
        description="What the reader says was there, by the name of a finding that the model looks for, or "
        f"`{OTHER_FINDING}` for anything else.",
        examples=[{"opacity": False, OTHER_FINDING: True}],
    )
    revision: Revision | None = Field(
        None,
        description="The `revision` that the reader saw. If the study has changed or been marked since, the "
        "answer is 409. Send it whenever a person has looked at the study.",
    )


class ListedStudy(BaseModel):
    """A study as the list shows it: one patient's films under one Study Instance UID."""

    id: str = Field(description="Names it in routes and logs.", examples=["b16f9c52cddca4061bba6471034c2a52"])
    study_uid: str = Field(description="Its Study Instance UID.", examples=["2.25.1404"])
    patient_id: str = Field(description="The Patient ID, as last corrected.", examples=["P-100"])
    patient_name: str = Field(
        description="The name in DICOM's form, as last corrected.", examples=["Doe^Jane"]
    )
    accession_number: str = Field(
        description="The Accession Number, as last corrected.", examples=["XR20451"]
    )
    description: str = Field(description="The Study Description, which may be empty.", examples=["Chest PA"])
    taken_on: date | None = Field(description="The latest date in its films' headers.")
    taken_at: str | None = Field(
        description="The time on that day, by the scanner's clock.", examples=["14:05"]
    )
    old_date: bool = Field(description="`taken_on` was days past when it came. That alone demotes nothing.")
    priority: Priority = Field(
        description="`stat` is to be read now, and `urgent` next. `not_assessed` has a film that the model "
        "could not judge, so it comes before `routine`, in which nothing was found."
    )
    requested_priority: RequestedPriority | None = Field(
        description="The order's. `priority` is never lower."
    )
    label: str | None = Field(
        description="The likeliest class of the film that sets the priority, if that was assessed.",
        examples=["lung_opacity"],
    )
    urgency: float | None = Field(description="That film's urgency, from 0 to 1.", examples=[0.585])
    findings: list[str] = Field(
        description="The names of the findings that are present.", examples=[["opacity"]]
    )
    reason: str = Field(
        description="Why it has this priority.", examples=["Pleural effusion, 90% likely; ..."]
    )
    cause: str | None = Field(
        description="The error code of the film that sets the priority, if that was not assessed.",
        examples=[None],
    )
    prior: bool = Field(description="It is an earlier study, so it is listed after the current ones.")
    overdue: bool = Field(
        description="It is past the longest wait, so it is listed among the urgent studies."
    )
    patient_conflict: bool = Field(description="Another patient has the same Study Instance UID.")
    withdrawn: bool = Field(description="All its films were rejected or moved, so it is no longer listed.")
    undelivered: int = Field(description="How many of its results have not reached their destination yet.")
    waiting_since: datetime = Field(description="When it came, or last returned to the unread studies.")
    revision: int = Field(description="Grows with each mark, and each change that matters to a reader.")
    open_by: list[str] = Field(description="The key name of each reader who has it open on the page.")
    read_at: datetime | None = Field(description="When it was read. It is null while the study is unread.")
    read_by: str | None = Field(description="The name of the reader's key, or the author of a final report.")
    agrees: bool | None = Field(description="Whether the reader agreed with the result, if they said.")
    reader_findings: dict[str, bool] | None = Field(
        description="What the reader says was there, if they said.", examples=[{"opacity": True}]
    )
    final_report: bool = Field(description="A final report from the RIS marked it read.")

    @classmethod
    def of(cls, row: StudyRow, open_by: Mapping[str, list[str]]) -> Self:
        """Describe a stored row. `open_by` holds the readers of each study that is open."""
        derived = {
            "taken_at": _clock_time(row.taken_time),
            "old_date": row.was_old,
            "priority": priority_of_rank(row.rank),
            "overdue": row.tier < row.rank,
            "open_by": open_by.get(row.id, []),
        }
        return cls.model_validate(row._asdict() | derived)


class UndeliveredCounts(BaseModel):
    """How many results have not reached their destination yet."""

    total: int = Field(description="The results that wait.")
    failing: int = Field(description="Those of them that have been tried, and failed.")


class StudyPage(BaseModel):
    """One page of the worklist."""

    studies: list[ListedStudy] = Field(description="The studies of this page, in order.")
    total: int = Field(description="How many studies match the filters, on all pages.")
    exact: bool = Field(description="The first study has each word of `search` whole, not just a part of it.")
    unread: dict[Priority, int] = Field(
        description="The unread studies of each priority, whatever the filters, and without priors.",
        examples=[{"stat": 1, "urgent": 4, "not_assessed": 0, "routine": 12}],
    )
    undelivered: UndeliveredCounts = Field(description="The results that wait, for all studies.")


class ClassLayer(BaseModel):
    """One class's heatmap as a picture. It is fainter the less likely the class is."""

    label: str = Field(description="The class.", examples=["lung_opacity"])
    words: str = Field(description="The class as text for people.", examples=["lung opacity"])
    picture: str = Field(
        description="A data URL: a translucent PNG to stretch over the film.", examples=[_PICTURE_EXAMPLE]
    )

    @classmethod
    def of(cls, label: str, heatmap: Rows, probability: float) -> Self:
        """Draw a class's stored heatmap."""
        picture = heat_png(faded(np.array(heatmap), probability), calm=label == NORMAL)
        return cls(label=label, words=in_words(label), picture=data_url("png", picture))


class OpenedFilm(BaseModel):
    """One DICOM instance of an opened study."""

    sop_instance_uid: str = Field(description="Its SOP Instance UID.", examples=["2.25.1404.1"])
    view: str = Field(description="Its View Position, which may be empty.", examples=["PA"])
    description: str = Field(description="Its Series Description, which may be empty.", examples=["Chest"])
    taken_at: str | None = Field(description="When it was taken, by the scanner's clock.", examples=["14:05"])
    status: Literal["assessed", "not_assessed", "excluded"] = Field(
        description="An `excluded` one is known to be no frontal chest film, so it sets no priority."
    )
    reason: str = Field(description="Why it has its priority, or why it was not assessed.")
    cause: str | None = Field(description="The error code, if it was not assessed.", examples=[None])
    prediction: Prediction | None = Field(description="The answer of `/v1/predict`, if it was assessed.")
    picture: str | None = Field(
        description="A data URL: a reduced JPEG, if the film could be decoded.",
        examples=["data:image/jpeg;base64,/9j/4AAQ..."],
    )
    finding_pictures: dict[str, str] = Field(
        description="The map of each finding that has one, by name, in the form of a layer's `picture`.",
        examples=[{"opacity": _PICTURE_EXAMPLE}],
    )
    layers: list[ClassLayer] = Field(description="The heatmap of each class.")

    @classmethod
    def of(
        cls, header: InstanceHeader, outcome: Outcome, picture: bytes | None, heatmaps: Mapping[str, Rows]
    ) -> Self:
        """Describe a film, and draw its maps."""
        assessment = outcome.assessment
        findings = assessment.findings if assessment else ()
        probabilities = assessment.probabilities if assessment else {}
        return cls(
            sop_instance_uid=header.sop_instance_uid,
            view=header.view_position,
            description=header.series_description,
            taken_at=_clock_time(header.taken_time),
            status="excluded" if outcome.excluded else "assessed" if assessment else "not_assessed",
            reason=outcome.reason,
            cause=outcome.cause,
            prediction=_prediction(assessment, heatmaps) if assessment else None,
            picture=data_url("jpeg", picture) if picture else None,
            finding_pictures={
                finding.name: data_url("png", heat_png(np.array(finding.map)))
                for finding in findings
                if finding.map
            },
            layers=[
                ClassLayer.of(label, heatmaps[label], probability)
                for label, probability in probabilities.items()
                if label in heatmaps
            ],
        )


class HistoryItem(BaseModel):
    """One thing that happened to a study."""

    at: datetime = Field(description="When it happened.")
    revision: int = Field(description="The study's revision afterwards.")
    kind: str = Field(
        description="One of `film`, `correction`, `move`, `rejection`, `order`, `report`, `patient`, `read` "
        "and `unread`.",
        examples=["read"],
    )
    actor: str = Field(description="The reader who caused it, or else `service`.", examples=["ann"])
    text: str = Field(description="What happened, in words for a reader.")


class OpenedStudy(ListedStudy):
    """A study with its films and its history."""

    films: list[OpenedFilm] = Field(description=f"Up to {MOST_FILMS} of its films, the most urgent first.")
    history: list[HistoryItem] = Field(
        description="Its films, corrections, withdrawals, orders and readings, oldest first."
    )


def _prediction(assessment: StoredAssessment, heatmaps: Mapping[str, Rows]) -> Prediction:
    explanation = {"explained": assessment.label, "heatmap": heatmaps.get(assessment.label, [])}
    return Prediction.model_validate(assessment.model_dump() | explanation)


def _clock_time(time: str) -> str | None:
    """Turn DICOM's `HHMMSS.FFFFFF`, or a leading part of it, into `HH:MM`."""
    return f"{time[:2]}:{time[2:4] or '00'}" if time else None
