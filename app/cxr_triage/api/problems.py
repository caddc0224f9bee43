"""Errors as RFC 9457 problem documents, each with a stable `code`."""

from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from cxr_triage.errors import ChoiceError, FilmError, FilmTooLargeError, NotFrontalChestError, TriageError
from cxr_triage.metrics import REFUSALS

MEDIA_TYPE = "application/problem+json"
CLIENT_LEFT = 499
"""The status in logs and metrics, after nginx, of a request whose client did not wait."""

_EXAMPLES = {
    400: ("invalid_request", "The request or its file is unusable; `code` and `detail` say why."),
    401: ("unauthorized", "The API key is missing or wrong."),
    413: ("file_too_large", "The upload or its picture is past a limit."),
    415: ("not_an_image", "The file is no PNG, JPEG or DICOM."),
    422: ("not_chest", "The picture is no upright frontal chest film."),
    503: ("overloaded", "The service is at capacity. Try again after `Retry-After` seconds."),
}


class RequestError(TriageError):
    """A refusal that exists only over HTTP."""

    def __init__(
        self, status: int, code: str, message: str, *, headers: Iterable[tuple[str, str]] = ()
    ) -> None:
        super().__init__(code, message)
        self.status, self.headers = status, headers


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: branch on this.")
    detail: str = Field(description="The cause, for people.")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`: these statuses are singled out, and any other 4xx is a problem too."""
    return {**{status: _document(status) for status in statuses}, "4XX": _document(400)}


def _document(status: int) -> dict[str, Any]:
    code, meaning = _EXAMPLES.get(status) or (_code_of(status), HTTPStatus(status).description)
    content = {"schema": Problem.model_json_schema(), "example": _problem(status, code, meaning).model_dump()}
    return {"description": meaning, "content": {MEDIA_TYPE: content}}


def refuse(scope: Scope, error: RequestError) -> Response:
    """The response, counted and noted for the request's log line."""
    REFUSALS.labels(error.code).inc()
    scope["problem"] = error.code
    problem = _problem(error.status, error.code, error.message)
    response = Response(problem.model_dump_json(), error.status, media_type=MEDIA_TYPE)
    for name, value in error.headers:
        response.headers.append(name, value)
    return response


async def _answer(request: Request, error: Exception) -> Response:
    # The error's frames hold the upload and, through a future, the error: a cycle that would linger.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    return refuse(request.scope, _as_request_error(error))


HANDLERS: dict[int | type[Exception], Any] = dict.fromkeys(
    (RequestError, FilmError, ChoiceError, RequestValidationError, HTTPException, ClientDisconnect), _answer
)


def _as_request_error(error: Exception) -> RequestError:
    match error:
        case RequestError():
            return error
        case TriageError():
            return RequestError(_status_of(error), error.code, error.message)
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}." for cause in error.errors()[:5])
            return RequestError(400, "invalid_request", " ".join(causes))
        case HTTPException(status_code=status):
            return RequestError(status, _code_of(status), error.detail, headers=(error.headers or {}).items())
    raise error


def _status_of(error: TriageError) -> int:
    if isinstance(error, NotFrontalChestError):
        return 422
    if isinstance(error, FilmTooLargeError):
        return 413
    return 415 if error.code in ("not_an_image", "unsupported_encoding") else 400


def _code_of(status: int) -> str:
    return {408: "upload_timeout", 413: "body_too_large"}.get(status) or HTTPStatus(status).name.lower()


def _problem(status: int, code: str, detail: str) -> Problem:
    return Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)
