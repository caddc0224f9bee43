"""Errors as RFC 9457 problem documents, and the one table of their codes."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy.exc import InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from cxr_triage.errors import ChoiceError, DeviceError, FilmError, OverloadedError, TriageError
from cxr_triage.metrics import REFUSALS

MEDIA_TYPE = "application/problem+json"
CLIENT_LEFT = 499
"""The status in logs and metrics of a request whose client did not wait. nginx uses the same."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Code:
    """A row in the table of error codes."""

    status: int
    meaning: str
    retry_after: int | None = None
    """The seconds after which the same request may succeed."""


CODES = {
    "invalid_request": Code(400, "A parameter or the body is not as the schema describes it."),
    "unknown_parameter": Code(400, "The route has no query parameter of that name."),
    "unknown_model": Code(400, "No model of that name is loaded."),
    "unsupported_task": Code(400, "The model cannot do that task."),
    "unknown_class": Code(400, "The model has no such class or finding to explain."),
    "not_dicom": Code(400, "DICOM results were asked for, but the film is not DICOM."),
    "missing_file": Code(400, "The form has no field named `file`."),
    "too_many_files": Code(400, "The form has several files. Send one film in each request."),
    "malformed_multipart": Code(400, "The multipart body does not follow its boundary."),
    "no_instances": Code(400, "The multipart body has no parts."),
    "empty_file": Code(400, "The file is empty."),
    "truncated_file": Code(400, "The file ends before its picture does."),
    "corrupt_file": Code(400, "The file is damaged."),
    "multi_frame": Code(400, "The file holds several pictures."),
    "for_processing": Code(400, "The image is FOR PROCESSING: raw data, not a finished film."),
    "no_pixel_data": Code(400, "The DICOM file holds no picture."),
    "unauthorized": Code(401, "The API key is missing or wrong."),
    "forbidden": Code(403, "The key does not have the role that this route needs."),
    "foreign_host": Code(403, "No keys are set, and `Host` is not localhost or a loopback address."),
    "cross_origin": Code(403, "The request came from a web page on another origin."),
    "not_found": Code(404, "There is no such route."),
    "unknown_study": Code(404, "There is no such study. It may have expired."),
    "unknown_delivery": Code(404, "No such result is waiting."),
    "unknown_station": Code(404, "No film has come from that station."),
    "method_not_allowed": Code(405, "The route does not take this method."),
    "upload_timeout": Code(408, "The upload stalled or was too slow."),
    "study_changed": Code(409, "The study has changed since the `revision` that was sent."),
    "file_too_large": Code(413, "The upload is over the size limit."),
    "too_many_pixels": Code(413, "The picture is over the limit on pixels."),
    "too_many_parts": Code(413, "The multipart body has too many parts."),
    "body_too_large": Code(413, "The JSON body is over 64 KiB."),
    "not_an_image": Code(415, "The file is not PNG, JPEG or DICOM."),
    "unsupported_encoding": Code(415, "The picture is stored in a way that cannot be decoded."),
    "unsupported_media_type": Code(415, "The request's `Content-Type` is not one that STOW-RS takes."),
    "not_chest": Code(422, "The picture is not a single frontal chest film."),
    "lateral_view": Code(422, "The film is a lateral view."),
    "rotated_film": Code(422, "The film seems to be turned, and it is not certain which way."),
    "negative_film": Code(422, "The picture looks like a negative, and is no clearer when inverted."),
    "internal_error": Code(500, "The service failed. `detail` gives the request's id, to find in the log."),
    "overloaded": Code(503, "The service is at capacity.", retry_after=1),
    "database_unavailable": Code(503, "The database cannot be read or written just now.", retry_after=5),
    "device_failed": Code(503, "The GPU has stopped working.", retry_after=5),
}
"""Every code that the API answers with. The schema is made from this, and tests hold the manual to it."""

FILM_CODES = (
    "missing_file",
    "too_many_files",
    "malformed_multipart",
    "empty_file",
    "truncated_file",
    "corrupt_file",
    "multi_frame",
    "for_processing",
    "no_pixel_data",
    "upload_timeout",
    "file_too_large",
    "too_many_pixels",
    "too_many_parts",
    "not_an_image",
    "unsupported_encoding",
    "not_chest",
    "lateral_view",
    "rotated_film",
    "negative_film",
    "overloaded",
    "device_failed",
)
"""The codes of a route that takes one film and assesses it."""

CODES_KEY = "x-error-codes"
"""Where a response in the schema lists its codes."""


class ApiError(TriageError):
    """A refusal that exists only over HTTP. Without a message, it takes its code's meaning."""

    def __init__(self, code: str, message: str = "", *, headers: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(code, message or CODES[code].meaning)
        self.headers = headers


class Problem(BaseModel):
    """An error, in the form of RFC 9457."""

    type: str = Field(default="about:blank", description="Always `about:blank`.")
    title: str = Field(description="The name of the HTTP status.")
    status: int = Field(description="The HTTP status.")
    code: str = Field(description="What went wrong. It is stable, so branch on this.")
    detail: str = Field(description="The cause, in words to show to a person.")


def problem_of(code: str, detail: str) -> Problem:
    """Return the problem document for a code."""
    status = CODES[code].status
    return Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def problems(*codes: str) -> dict[int | str, dict[str, Any]]:
    """List a route's error codes, for its `responses`. The schema adds those that any route can give."""
    responses: dict[int | str, dict[str, Any]] = {}
    for code in codes:
        responses.setdefault(CODES[code].status, {CODES_KEY: []})[CODES_KEY].append(code)
    return responses


def refuse(scope: Scope, error: TriageError) -> Response:
    """Return the response for an error, count it, and note its code for the request's log line."""
    REFUSALS.labels(error.code).inc()
    scope["problem"] = error.code
    problem = problem_of(error.code, error.message)
    response = Response(problem.model_dump_json(), problem.status, media_type=MEDIA_TYPE)
    if seconds := CODES[error.code].retry_after:
        response.headers["Retry-After"] = str(seconds)
    for name, value in error.headers if isinstance(error, ApiError) else ():
        response.headers.append(name, value)
    return response


async def _answer(request: Request, error: Exception) -> Response:
    refusal = None if isinstance(error, ClientDisconnect) else _as_refusal(error)
    # The error's frames hold the upload and, through a future, the error: a cycle that would linger.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return refuse(request.scope, refusal) if refusal else Response(status_code=CLIENT_LEFT)


# A read-only PostgreSQL raises InternalError.
_DATABASE_ERRORS = (OperationalError, InternalError, PoolTimeoutError)
_OWN_ERRORS = (ApiError, FilmError, ChoiceError, DeviceError, OverloadedError)
_FRAMEWORK_ERRORS = (RequestValidationError, HTTPException, ClientDisconnect)
_CODE_OF_STATUS = {404: "not_found", 405: "method_not_allowed", 408: "upload_timeout", 413: "body_too_large"}

EXCEPTION_HANDLERS: dict[int | type[Exception], Any] = dict.fromkeys(
    (*_OWN_ERRORS, *_FRAMEWORK_ERRORS, *_DATABASE_ERRORS), _answer
)


def _as_refusal(error: Exception) -> TriageError:
    match error:
        case TriageError():
            return error
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}." for cause in error.errors()[:5])
            return ApiError("invalid_request", " ".join(causes))
        case HTTPException():
            code = _CODE_OF_STATUS.get(error.status_code, "invalid_request")
            return ApiError(code, error.detail, headers=(error.headers or {}).items())
    log.error("The database failed", exc_info=error)
    return ApiError("database_unavailable")
