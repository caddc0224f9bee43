"""STOW-RS: the Store transaction of PS3.18 10.5."""

import asyncio
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from cxr_triage.api.body import DICOM_UPLOAD, Part, read_instances
from cxr_triage.api.dependencies import KeyName, ServicesDep, requires
from cxr_triage.api.problems import ApiError, problems
from cxr_triage.ingest.intake import StoreStatus
from cxr_triage.ingest.stow import JSON, XML, http_status, write_response
from cxr_triage.runtime.services import Services
from cxr_triage.settings import MIB, Role

MAX_INSTANCES = 10_000
MAX_BODY_BYTES = 16_384 * MIB

_ANSWER: dict[str, Any] = {media_type: {"schema": {}} for media_type in (JSON, XML)}
_ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": {
        200: {"description": "Every instance is committed.", "content": _ANSWER},
        202: {"description": "Some are committed. The response lists the others.", "content": _ANSWER},
        409: {"description": "None is committed. The response says why.", "content": _ANSWER},
        **problems(
            "malformed_multipart",
            "no_instances",
            "upload_timeout",
            "file_too_large",
            "too_many_parts",
            "unsupported_media_type",
            "overloaded",
            "database_unavailable",
        ),
    },
    "openapi_extra": DICOM_UPLOAD,
}

StudyUid = Annotated[str, Path(description="The Study Instance UID of the films.", examples=["2.25.1"])]

router = APIRouter(prefix="/dicomweb", tags=["PACS"], dependencies=[requires(Role.SENDER)])


@router.post("/studies", summary="Store films (STOW-RS)", **_ROUTE)
async def store_films(request: Request, services: ServicesDep, key: KeyName) -> Response:
    """The films join the worklist, and their results go to each destination that is set."""
    return await _store(request, services, key, None)


@router.post("/studies/{uid}", summary="Store the films of one study (STOW-RS)", **_ROUTE)
async def store_study(uid: StudyUid, request: Request, services: ServicesDep, key: KeyName) -> Response:
    """An instance with any other Study Instance UID is refused."""
    return await _store(request, services, key, uid)


async def _store(request: Request, services: Services, key: str, study_uid: str | None) -> Response:
    services.workers.admit()
    upload = _Upload(services, key, study_uid)
    try:
        async with aclosing(read_instances(request, limit=MAX_BODY_BYTES, max_parts=MAX_INSTANCES)) as parts:
            async for part in parts:
                if not await upload.add(part):
                    break
    finally:
        await asyncio.gather(*upload.jobs, return_exceptions=True)
    statuses = [job.result() for job in upload.jobs]
    if not statuses:
        raise ApiError("no_instances")
    accept = request.headers.get("accept", "").lower()
    media_type = XML if "dicom+xml" in accept and "json" not in accept else JSON
    return Response(write_response(statuses, media_type), http_status(statuses), media_type=media_type)


class _Upload:
    """The instances of one request. They are examined side by side, and committed in the order sent."""

    def __init__(self, services: Services, key: str, study_uid: str | None) -> None:
        self.jobs: list[asyncio.Task[StoreStatus]] = []
        self._services = services
        self._key = key
        self._study_uid = study_uid
        self._room = asyncio.Semaphore(services.workers.count + 1)  # One commits while the others work.
        self._has_failed = False

    async def add(self, part: Part) -> bool:
        """Start on an instance, unless the database has failed. The sender waits while we are behind."""
        await self._room.acquire()
        if not self._has_failed:
            previous = self.jobs[-1] if self.jobs else None
            self.jobs.append(asyncio.create_task(self._receive(part, previous)))
        return not self._has_failed

    async def _receive(self, part: Part, previous: asyncio.Task[StoreStatus] | None) -> StoreStatus:
        intake = self._services.intake
        try:
            examine = partial(
                intake.examine, part.content, study_uid=self._study_uid, too_large=part.too_large
            )
            examined = await self._services.workers.run(examine, holding=len(part.content))
            del part, examine  # The bytes no longer count against the limit on memory.
            if previous:
                await previous  # A correction may follow its original in one request.
            return await asyncio.to_thread(intake.commit, examined, sent_by=self._key)
        except Exception:
            self._has_failed = True
            raise
        finally:
            self._room.release()
