"""The worklist as JSON: listing, opening and marking studies."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query

from cxr_triage.api.dependencies import KeyName, ServicesDep, requires
from cxr_triage.api.problems import ApiError, problems
from cxr_triage.api.schemas.worklist import (
    MOST_FILMS,
    OTHER_FINDING,
    STUDY_ID_PATTERN,
    HistoryItem,
    ListedStudy,
    OpenedFilm,
    OpenedStudy,
    ReadingRequest,
    Revision,
    StudyPage,
    StudyQuery,
    UndeliveredCounts,
)
from cxr_triage.runtime.services import Services
from cxr_triage.settings import Role
from cxr_triage.worklist.audit import AuditAction
from cxr_triage.worklist.events import MarkedRead, MarkedUnread
from cxr_triage.worklist.listing import Filters
from cxr_triage.worklist.presence import Reader
from cxr_triage.worklist.rules import StudyChangedError, UnknownStudyError

router = APIRouter(
    prefix="/v1/worklist",
    tags=["Worklist"],
    dependencies=[requires(Role.READER)],
    responses=problems("database_unavailable"),
)

StudyId = Annotated[str, Path(pattern=STUDY_ID_PATTERN, description="A study's `id`, from the list.")]


async def _reader_of(
    key: KeyName, page_reader: Annotated[str, Header(pattern=r"^[\w-]{0,64}$", include_in_schema=False)] = ""
) -> Reader:
    return Reader(tab=page_reader, key_name=key)


ReaderDep = Annotated[Reader, Depends(_reader_of)]
"""Annotate a route's parameter with this to get the caller. Only the page names its tab."""


@router.get("", summary="List studies")
def list_studies(
    query: Annotated[StudyQuery, Query()], services: ServicesDep, reader: ReaderDep
) -> StudyPage:
    """List the unread studies in reading order, or filter and search them all.

    The audit trail records which studies the key was shown.
    """
    page = services.listing.page(Filters(**vars(query)))
    services.audit.record(AuditAction.LIST, actor=reader.key_name, studies=[row.id for row in page.rows])
    open_by = services.presence.others(reader)
    return StudyPage(
        studies=[ListedStudy.of(row, open_by) for row in page.rows],
        total=page.total,
        exact=page.exact,
        unread=services.listing.unread(),
        undelivered=UndeliveredCounts.model_validate(services.outbox.backlog(), from_attributes=True),
    )


@router.get("/{study_id}", summary="Open a study", responses=problems("unknown_study"))
def open_study(study_id: StudyId, services: ServicesDep, reader: ReaderDep) -> OpenedStudy:
    """Give a study with its films, their maps and its history. The audit trail records the key."""
    # The revision is read first. If a film comes meanwhile, a mark with it is refused, which is the safe way.
    listed = listed_study(services, study_id, reader)
    if (study := services.repository.study(study_id)) is None:
        raise ApiError("unknown_study")
    uids = list(dict.fromkeys((*study.triage.film_uids, *study.instances)))[:MOST_FILMS]
    pictures = services.repository.pictures(study_id, uids)
    instances = [study.instances[uid] for uid in uids]
    films = [
        OpenedFilm.of(each.header, each.outcome, *pictures.get(each.header.sop_instance_uid, (None, {})))
        for each in instances
    ]
    history = [
        HistoryItem.model_validate(item, from_attributes=True)
        for item in services.repository.history(study_id)
    ]
    services.audit.record(AuditAction.OPEN, actor=reader.key_name, studies=[study_id])
    return OpenedStudy(**vars(listed), films=films, history=history)


@router.put(
    "/{study_id}/reading", summary="Mark a study read", responses=problems("unknown_study", "study_changed")
)
def mark_read(
    study_id: StudyId, services: ServicesDep, reader: ReaderDep, reading: ReadingRequest | None = None
) -> ListedStudy:
    """Take a study off the unread list. A later film that is not routine puts it back.

    Replacing another reader's opinion needs the current `revision`.
    """
    reading = reading or ReadingRequest.model_validate({})
    # Monitoring keeps these names for good, so they must not be free text.
    known = [*(spec.name for spec in services.pipeline.findings), OTHER_FINDING]
    if not set(known).issuperset(reading.findings or ()):
        raise ApiError("invalid_request", f"`findings` may name only these: {', '.join(known)}.")
    event = MarkedRead(study_id, reader.key_name, reading.agrees, reading.revision, reading.findings)
    return _mark(services, event, reader)


@router.delete(
    "/{study_id}/reading", summary="Mark a study unread", responses=problems("unknown_study", "study_changed")
)
def mark_unread(
    study_id: StudyId,
    services: ServicesDep,
    reader: ReaderDep,
    revision: Annotated[
        Revision | None,
        Query(description="The one that the mark gave. If the study has changed since, the answer is 409."),
    ] = None,
) -> ListedStudy:
    """Put a study back in its old place in the queue."""
    return _mark(services, MarkedUnread(study_id, reader.key_name, revision), reader)


def listed_study(services: Services, study_id: str, reader: Reader) -> ListedStudy:
    """Describe a study as the list would, or refuse the request if there is none."""
    if (row := services.listing.row(study_id)) is None:
        raise ApiError("unknown_study")
    return ListedStudy.of(row, services.presence.others(reader))


def _mark(services: Services, event: MarkedRead | MarkedUnread, reader: Reader) -> ListedStudy:
    try:
        transitions = services.repository.apply(event)
    except (StudyChangedError, UnknownStudyError) as error:
        raise ApiError(error.code, error.message) from None
    study = listed_study(services, event.study_id, reader)
    # An undo sends this revision back. That of a later change would let it erase somebody else's mark.
    if transitions and transitions[0].after:
        study.revision = transitions[0].after.revision
    return study
