"""The worklist as JSON."""

import logging
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from cxr_triage.api.auth import KeyName, authenticate
from cxr_triage.api.body import read_film
from cxr_triage.api.hospital.state import Hospital, SharedHospital
from cxr_triage.api.hospital.views import FilmView, StudyPage, StudyView
from cxr_triage.api.problems import RequestError, documented
from cxr_triage.api.service import service_of
from cxr_triage.worklist.listing import Filters
from cxr_triage.worklist.outcomes import assessed
from cxr_triage.worklist.records import Study

audit = logging.getLogger("cxr_triage.audit")
audit.setLevel(logging.INFO)  # Whatever the level of the other logs.

router = APIRouter(tags=["Worklist"], dependencies=[Depends(authenticate)], responses=documented(401, 503))

StudyId = Annotated[str, Path(pattern="^[0-9a-f]{32}$", description="A study's `id` in the list.")]


class Reading(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agrees: bool | None = Field(default=None, description="Whether the reader agrees with the result.")
    revision: int | None = Field(
        default=None,
        ge=0,
        lt=2**31,
        description="The one that was read. If a film has come since, the answer is 409.",
    )


@router.get("/v1/worklist", summary="List studies")
def list_studies(filters: Annotated[Filters, Query()], hospital: SharedHospital) -> StudyPage:
    """Unread studies come by priority, then by waiting time."""
    studies, total = hospital.listing.page(filters)
    unread, undelivered = hospital.listing.unread(), hospital.outbox.backlog()
    return StudyPage(studies=studies, total=total, unread=unread, undelivered=vars(undelivered))


@router.get("/v1/worklist/{study_id}", summary="Open a study", responses=documented(404))
def open_study(study_id: StudyId, hospital: SharedHospital, key: KeyName) -> StudyView:
    """With its films and their heatmaps. The log records which key opened it."""
    study = _find(hospital, study_id)
    audit.info("Study opened", extra={"key": key, "study": study_id})
    return StudyView(**vars(study), films=[FilmView.of(film) for film in hospital.listing.films(study_id)])


@router.put("/v1/worklist/{study_id}/reading", summary="Mark a study read", responses=documented(404, 409))
def mark_read(
    study_id: StudyId, hospital: SharedHospital, key: KeyName, reading: Reading | None = None
) -> Study:
    """A later film that is not routine puts it back among the unread."""
    reading = reading or Reading()
    if not hospital.store.mark_read(study_id, by=key, agrees=reading.agrees, revision=reading.revision):
        _find(hospital, study_id)
        raise RequestError(409, "study_changed", "A new film has come for this study. Look at it first.")
    audit.info("Study marked read", extra={"key": key, "study": study_id})
    return _find(hospital, study_id)


@router.delete("/v1/worklist/{study_id}/reading", summary="Mark a study unread", responses=documented(404))
def mark_unread(study_id: StudyId, hospital: SharedHospital, key: KeyName) -> Study:
    """It takes its old place in the queue."""
    if hospital.store.mark_unread(study_id):
        audit.info("Study marked unread", extra={"key": key, "study": study_id})
    return _find(hospital, study_id)


@router.post("/page/try", include_in_schema=False)
async def try_film(request: Request) -> FilmView:
    """For a file that is dropped on the page. Nothing is stored."""
    service = service_of(request)
    service.workers.admit()
    content = await read_film(request)
    return await service.workers.run(
        lambda: FilmView.of(assessed(service.assess(content))), holding=len(content)
    )


def _find(hospital: Hospital, study_id: str) -> Study:
    if (study := hospital.listing.study(study_id)) is None:
        raise RequestError(404, "unknown_study", "There is no such study. It may have expired.")
    return study
