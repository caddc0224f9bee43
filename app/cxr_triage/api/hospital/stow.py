"""STOW-RS: the Store transaction of PS3.18 10.5."""

import asyncio
from contextlib import aclosing
from email.message import Message
from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from cxr_triage.api.auth import authenticate
from cxr_triage.api.body import read_parts
from cxr_triage.api.hospital.state import Hospital, SharedHospital
from cxr_triage.api.problems import RequestError, documented
from cxr_triage.api.service import service_of
from cxr_triage.ingest.receipt import JSON, XML, Receipt, status_of, write_response
from cxr_triage.settings import MIB

MAX_INSTANCES = 10_000
MAX_BODY_BYTES = 16_384 * MIB

_ANSWER: dict[str, Any] = {media_type: {"schema": {}} for media_type in (JSON, XML)}
_ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": {
        200: {"description": "Every instance is committed.", "content": _ANSWER},
        202: {"description": "Some are committed. The response lists the others.", "content": _ANSWER},
        409: {"description": "None is committed. The response says why.", "content": _ANSWER},
        **documented(401, 413, 503),
    },
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "content": {
                'multipart/related; type="application/dicom"': {
                    "schema": {"type": "string", "format": "binary"}
                }
            },
        }
    },
}

router = APIRouter(prefix="/dicomweb", tags=["PACS"], dependencies=[Depends(authenticate)])


@router.post("/studies", summary="Store films (STOW-RS)", **_ROUTE)
async def store_films(request: Request, hospital: SharedHospital) -> Response:
    """The films join the worklist, and their results go to the PACS and the webhook."""
    return await _store(request, hospital, None)


@router.post("/studies/{uid}", summary="Store the films of one study (STOW-RS)", **_ROUTE)
async def store_study(uid: str, request: Request, hospital: SharedHospital) -> Response:
    """An instance with any other Study Instance UID is refused."""
    return await _store(request, hospital, uid)


async def _store(request: Request, hospital: Hospital, study_uid: str | None) -> Response:
    boundary, workers = _boundary(request), service_of(request).workers
    workers.admit()
    room = asyncio.Semaphore(workers.count)
    jobs: list[asyncio.Task[Receipt]] = []
    broken = False

    async def receive(content: bytes) -> Receipt:
        nonlocal broken
        try:
            work = partial(hospital.intake.receive, content, study_uid=study_uid)
            return await workers.run(work, holding=len(content))
        except Exception:
            broken = True
            raise
        finally:
            room.release()
            for courier in hospital.couriers:
                courier.wake()

    try:
        async with aclosing(
            read_parts(request, boundary, limit=MAX_BODY_BYTES, max_parts=MAX_INSTANCES)
        ) as parts:
            async for part in parts:
                await room.acquire()  # The sender waits while the workers are behind.
                if broken:
                    break
                jobs.append(asyncio.create_task(receive(part.content)))
    finally:
        await asyncio.gather(*jobs, return_exceptions=True)
    if not (receipts := [job.result() for job in jobs]):
        raise RequestError(400, "no_instances", "The multipart body has no parts.")
    accept = request.headers.get("accept", "").lower()
    media_type = XML if "dicom+xml" in accept and "json" not in accept else JSON
    return Response(write_response(receipts, media_type), status_of(receipts), media_type=media_type)


def _boundary(request: Request) -> bytes:
    """Senders quote the parameters or do not."""
    header = Message()
    header["content-type"] = request.headers.get("content-type", "")
    parts = str(header.get_param("type", "application/dicom")).partition(";")[0].strip().lower()
    if (header.get_content_type(), parts) != ("multipart/related", "application/dicom"):
        message = 'Send DICOM files as `multipart/related; type="application/dicom"`.'
        raise RequestError(415, "unsupported_media_type", message)
    return header.get_boundary("").encode()
