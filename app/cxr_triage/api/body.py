"""Uploads, read into memory within limits of size and time.

Starlette's own form parser would spool a large film to disk, and does not read `multipart/related`.
"""

import asyncio
import io
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from email.message import Message
from typing import Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from cxr_triage.api.dependencies import services_of
from cxr_triage.api.middleware import OWN_LIMITS
from cxr_triage.api.problems import ApiError
from cxr_triage.errors import FilmTooLargeError
from cxr_triage.settings import MIB

_PROGRESS_BYTES = 16 * 1024
"""How much of a body must arrive in each period of the client timeout."""
_MAX_FORM_FIELDS = 16
_FORM_OVERHEAD_BYTES = 64 * 1024
_FORM = "multipart/form-data"
_RELATED_DICOM = 'multipart/related; type="application/dicom"'


def _describe_upload(file: str, raw_type: str, raw: str) -> dict[str, Any]:
    # Without the empty example, Swagger UI's Reset button fills in the word "string" as the file.
    binary = {"type": "string", "format": "binary", "example": ""}
    form = {"type": "object", "properties": {"file": binary | {"description": file}}, "required": ["file"]}
    content = {_FORM: {"schema": form}, raw_type: {"schema": binary | {"description": raw}}}
    return {"requestBody": {"required": True, "content": content}}


FILM_UPLOAD = _describe_upload(
    "A chest film: DICOM, PNG or JPEG.", "application/octet-stream", "The film itself, as the whole body."
)
"""The `openapi_extra` of a route that calls `read_film`."""

DICOM_UPLOAD = _describe_upload(
    "A DICOM file. A PACS sends `multipart/related`, which a browser cannot, so try it with this form.",
    _RELATED_DICOM,
    "One DICOM file in each part, as PS3.18 describes. `Content-Type` must also name the `boundary`.",
)
"""The `openapi_extra` of a route that calls `read_instances`."""


@dataclass(frozen=True)
class Part:
    """One part of a multipart body."""

    headers: dict[str, str]
    """The part's headers, by their names in lower case."""
    content: bytes
    too_large: bool = False
    """Whether the part was over the limit on a film. If so, `content` is only its first MiB."""

    @property
    def field_name(self) -> bytes | None:
        """The name of the form field that this part holds, if it holds one."""
        return parse_options_header(self.headers.get("content-disposition"))[1].get(b"name")


async def read_film(request: Request) -> bytes:
    """Return the form field `file` or, under any other content type, the whole body."""
    limit = services_of(request).settings.max_film_mib * MIB
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != _FORM.encode():
        return await _read_body(request, limit=limit)
    parts = read_parts(
        request,
        options.get(b"boundary", b""),
        limit=limit + _FORM_OVERHEAD_BYTES,
        max_parts=_MAX_FORM_FIELDS,
        all_kept=True,
    )
    films = [part async for part in parts if part.field_name == b"file"]
    if not films:
        raise ApiError("missing_file")
    if len(films) > 1:
        raise ApiError("too_many_files")
    if films[0].too_large:
        raise _too_large(limit)
    return films[0].content


async def read_instances(request: Request, *, limit: int, max_parts: int) -> AsyncGenerator[Part]:
    """Yield each DICOM file of a STOW-RS body, or each `file` of a form, as soon as it has arrived."""
    header = Message()  # This parser takes parameters with quotes or without, as senders vary.
    header["content-type"] = request.headers.get("content-type", "")
    kind = header.get_content_type()
    part_kind = str(header.get_param("type", "application/dicom")).partition(";")[0].strip().lower()
    if kind != _FORM and (kind, part_kind) != ("multipart/related", "application/dicom"):
        raise ApiError("unsupported_media_type", f"Send DICOM files as `{_RELATED_DICOM}`.")
    boundary = header.get_boundary("").encode()
    async with aclosing(read_parts(request, boundary, limit=limit, max_parts=max_parts)) as parts:
        async for part in parts:
            if kind != _FORM or part.field_name == b"file":
                yield part


async def read_parts(
    request: Request, boundary: bytes, *, limit: int, max_parts: int, all_kept: bool = False
) -> AsyncGenerator[Part]:
    """Yield each part of a multipart body as soon as it has arrived. `limit` is for the whole body.

    A part stops counting as buffered once it is yielded, unless the caller says that they are `all_kept`.
    """
    try:
        async with aclosing(_Upload(request, limit)) as upload:
            splitter = _Splitter(boundary, max_parts, services_of(request).settings.max_film_mib * MIB)
            while chunk := await upload.read():
                splitter.parser.write(chunk)
                if splitter.discarded:
                    upload.release(splitter.discarded)
                    splitter.discarded = 0
                while splitter.parts:
                    if not all_kept:
                        upload.release(len(splitter.parts[0].content))
                    yield splitter.parts.pop(0)
    except FormParserError:
        raise _malformed("does not follow the boundary in its Content-Type") from None
    if not splitter.ended:
        raise _malformed("has no closing boundary")


async def _read_body(request: Request, *, limit: int) -> bytes:
    body = io.BytesIO()
    async with aclosing(_Upload(request, limit)) as upload:
        while chunk := await upload.read():
            body.write(chunk)
    return body.getvalue()


class _Upload:
    """A body on its way in. Only bytes that have arrived count against the service's memory."""

    def __init__(self, request: Request, limit: int) -> None:
        if int(request.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        request.scope[OWN_LIMITS] = True
        services = services_of(request)
        self._workers = services.workers
        self._timeout = services.settings.client_timeout
        self._turn: asyncio.Lock = request.app.state.upload_turn
        self._chunks = request.stream()
        self._limit = limit
        self._clock = asyncio.get_running_loop().time
        self._received = 0
        self._held = 0
        self._waited = 0.0
        self._waited_at_progress = 0.0

    async def read(self) -> bytes:
        """Return the next chunk, or nothing at the end. Only time spent waiting for the client counts."""
        if self._received > MIB:
            # Large uploads go on one at a time, so that a round of the event loop stays short for the rest.
            async with self._turn:
                await asyncio.sleep(0)
        began = self._clock()
        # A slow upload is borne while it moves, and while its memory is not needed by others.
        since = 0 if self._workers.short_of_memory and self._held > MIB else self._waited_at_progress
        try:
            async with asyncio.timeout(self._timeout - (self._waited - since)):
                chunk = await anext(self._chunks, b"")
        except TimeoutError:
            raise ApiError("upload_timeout") from None
        self._waited += self._clock() - began
        if self._received % _PROGRESS_BYTES + len(chunk) >= _PROGRESS_BYTES:
            self._waited_at_progress = self._waited
        self._received += len(chunk)
        if self._received > self._limit:
            raise _too_large(self._limit)
        self._workers.hold(len(chunk))
        self._held += len(chunk)
        return chunk

    def release(self, size: int) -> None:
        """Stop counting bytes that this upload no longer holds."""
        self._workers.release(size)
        self._held -= size
        self._waited = 0.0
        self._waited_at_progress = 0.0

    async def aclose(self) -> None:
        """Release everything."""
        self.release(self._held)
        await self._chunks.aclose()


class _Splitter:
    """Gathers the parser's callbacks into parts."""

    def __init__(self, boundary: bytes, max_parts: int, max_part_bytes: int) -> None:
        if not boundary:
            raise _malformed("has no boundary in its Content-Type")
        self.parts: list[Part] = []
        self.ended = False
        self.discarded = 0
        """How many bytes of oversize parts were dropped since the reader last reset this."""
        self._max_parts = max_parts
        self._max_part_bytes = max_part_bytes
        self._count = 0
        self._name = bytearray()
        self._value = bytearray()
        self._begin_part()
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_part_data": self._add_content,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def _begin_part(self) -> None:
        self._headers: dict[str, str] = {}
        self._content = io.BytesIO()
        self._too_large = False

    def _end_header(self) -> None:
        self._headers[self._name.decode("latin-1").lower()] = self._value.decode("latin-1").strip()
        self._name.clear()
        self._value.clear()

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        if self._too_large:
            self.discarded += end - start
            return
        self._content.write(memoryview(data)[start:end])
        if self._content.tell() > self._max_part_bytes:
            # The start is kept, so that the refusal can name the instance and its study can be listed.
            self._too_large = True
            self.discarded += self._content.tell() - MIB
            self._content.truncate(MIB)

    def _end_part(self) -> None:
        self._count += 1
        if self._count > self._max_parts:
            raise ApiError("too_many_parts", f"The body has more than {self._max_parts} parts.")
        self.parts.append(Part(self._headers, self._content.getvalue(), self._too_large))
        self._begin_part()

    def _end(self) -> None:
        self.ended = True


def _too_large(limit: int) -> FilmTooLargeError:
    return FilmTooLargeError("file_too_large", f"The upload is over the limit of {limit // MIB} MiB.")


def _malformed(fault: str) -> ApiError:
    return ApiError("malformed_multipart", f"The multipart body {fault}.")
