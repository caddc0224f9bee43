"""Request bodies, read into memory within limits of size and time. Nothing is spooled to disk."""

import asyncio
import io
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from cxr_triage.api.body_guard import OWN_LIMITS
from cxr_triage.api.problems import RequestError
from cxr_triage.api.service import service_of
from cxr_triage.errors import FilmTooLargeError
from cxr_triage.settings import MIB

_PROGRESS = 16 * 1024
"""How much of a body must arrive in each period of the client timeout."""
_FORM_FIELDS, _FORM_OVERHEAD = 16, 64 * 1024


@dataclass(frozen=True)
class Part:
    headers: dict[str, str]
    """By name in lower case."""
    content: bytes


async def read_film(request: Request) -> bytes:
    """The form field `file` or, under any other content type, the whole body."""
    limit = service_of(request).settings.max_film_mib * MIB
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data":
        return await read_body(request, limit=limit)
    boundary, limit = options.get(b"boundary", b""), limit + _FORM_OVERHEAD
    parts = read_parts(request, boundary, limit=limit, max_parts=_FORM_FIELDS, all_kept=True)
    films = [part.content async for part in parts if _field_of(part) == b"file"]
    if not films:
        raise RequestError(400, "missing_file", "The form has no field named `file`.")
    if len(films) > 1:
        raise RequestError(400, "too_many_files", "The form has several files. Send one film a request.")
    return films[0]


async def read_body(request: Request, *, limit: int) -> bytes:
    body = io.BytesIO()
    async with aclosing(_Upload(request, limit)) as upload:
        while chunk := await upload.read():
            body.write(chunk)
    return body.getvalue()


async def read_parts(
    request: Request, boundary: bytes, *, limit: int, max_parts: int, all_kept: bool = False
) -> AsyncGenerator[Part]:
    """Each part of a multipart body as soon as it has arrived. `limit` is for the whole body.

    A part stops counting as buffered once it is yielded, unless the caller says that they are `all_kept`.
    """
    try:
        async with aclosing(_Upload(request, limit)) as upload:
            splitter = _Splitter(boundary, max_parts, service_of(request).settings.max_film_mib * MIB)
            while chunk := await upload.read():
                splitter.parser.write(chunk)
                while splitter.parts:
                    if not all_kept:
                        upload.release(len(splitter.parts[0].content))
                    yield splitter.parts.pop(0)
    except FormParserError:
        raise _malformed("does not follow the boundary in its Content-Type") from None
    if not splitter.ended:
        raise _malformed("has no closing boundary")


class _Upload:
    """A body on its way in. Only bytes that have arrived count against the service's memory."""

    def __init__(self, request: Request, limit: int) -> None:
        if int(request.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        request.scope[OWN_LIMITS] = True
        service = service_of(request)
        self._workers, self._timeout = service.workers, service.settings.client_timeout
        self._chunks, self._limit, self._clock = request.stream(), limit, asyncio.get_running_loop().time
        self._received = self._held = 0
        self._waited = self._waited_at_progress = 0.0

    async def read(self) -> bytes:
        """Empty at the end. Only time spent waiting for the client counts against it."""
        if self._received > MIB:
            await self._workers.take_turn()
        began = self._clock()
        # A slow upload is borne while it moves, and while its memory is not needed by others.
        since = 0 if self._workers.short_of_memory and self._held > MIB else self._waited_at_progress
        try:
            async with asyncio.timeout(self._timeout - (self._waited - since)):
                chunk = await anext(self._chunks, b"")
        except TimeoutError:
            raise RequestError(408, "upload_timeout", "The upload stalled or was too slow.") from None
        self._waited += self._clock() - began
        if self._received % _PROGRESS + len(chunk) >= _PROGRESS:
            self._waited_at_progress = self._waited
        self._received += len(chunk)
        if self._received > self._limit:
            raise _too_large(self._limit)
        self._workers.hold(len(chunk))
        self._held += len(chunk)
        return chunk

    def release(self, size: int) -> None:
        self._workers.release(size)
        self._held -= size
        self._waited = self._waited_at_progress = 0.0

    async def aclose(self) -> None:
        self.release(self._held)
        await self._chunks.aclose()


class _Splitter:
    """Gathers the parser's callbacks into parts."""

    def __init__(self, boundary: bytes, max_parts: int, max_bytes: int) -> None:
        if not boundary:
            raise _malformed("has no boundary in its Content-Type")
        self.parts: list[Part] = []
        self.ended = False
        self._max_parts, self._max_bytes, self._count = max_parts, max_bytes, 0
        self._name, self._value, self._content = bytearray(), bytearray(), io.BytesIO()
        self._headers: dict[str, str] = {}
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

    def _end_header(self) -> None:
        self._headers[self._name.decode("latin-1").lower()] = self._value.decode("latin-1").strip()
        self._name, self._value = bytearray(), bytearray()

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        self._content.write(memoryview(data)[start:end])
        if self._content.tell() > self._max_bytes:
            raise _too_large(self._max_bytes)

    def _end_part(self) -> None:
        self._count += 1
        if self._count > self._max_parts:
            raise RequestError(413, "too_many_parts", f"The body has more than {self._max_parts} parts.")
        self.parts.append(Part(self._headers, self._content.getvalue()))
        self._headers, self._content = {}, io.BytesIO()

    def _end(self) -> None:
        self.ended = True


def _field_of(part: Part) -> bytes | None:
    return parse_options_header(part.headers.get("content-disposition"))[1].get(b"name")


def _too_large(limit: int) -> FilmTooLargeError:
    return FilmTooLargeError("file_too_large", f"The upload is over the limit of {limit // MIB} MiB.")


def _malformed(fault: str) -> RequestError:
    return RequestError(400, "malformed_multipart", f"The multipart body {fault}.")
