"""Requests, each with the test that its answer has to pass."""

import base64
import json
import math
from collections.abc import Iterable

import imagecodecs

from benchmarks.load import HOST, Call, Response, send

KEY = "benchmark"
PREDICT = "/v1/predict"
WITH_OVERLAY = "/v1/predict?overlay=true"

_BOUNDARY = "5d0c7e1b9a3f48d2b6e4c8a17f30d95e"
_TOLERANCE = 0.01
"""A film's probabilities can move a little with the batch that it is in."""


def get(path: str) -> bytes:
    """Return a GET request."""
    return _head("GET", path) + b"\r\n"


def raw(path: str, content: bytes, *, media_type: str = "application/octet-stream") -> bytes:
    """Return a POST request whose whole body is `content`."""
    headers = f"Content-Type: {media_type}\r\nContent-Length: {len(content)}\r\n\r\n"
    return _head("POST", path) + headers.encode() + content


def form(path: str, content: bytes) -> bytes:
    """Return a POST request that has `content` in the form field `file`."""
    body = _parts('Content-Disposition: form-data; name="file"; filename="film"', [content])
    return raw(path, body, media_type=f"multipart/form-data; boundary={_BOUNDARY}")


def expect(status: int, request: bytes) -> Call:
    """Return a call that has to get this status."""
    return Call(request, lambda response: response.status == status)


def store(instances: list[bytes]) -> Call:
    """Return a STOW-RS call, which has to acknowledge each instance."""

    def is_right(response: Response) -> bool:
        return response.status == 200 and len(json.loads(response.body)["00081199"]["Value"]) == count

    count = len(instances)
    body = _parts("Content-Type: application/dicom", instances)
    media_type = f'multipart/related; type="application/dicom"; boundary={_BOUNDARY}'
    return Call(raw("/dicomweb/studies", body, media_type=media_type), is_right)


def as_when_alone(port: int, request: bytes) -> Call:
    """Send a prediction request once and check the answer in depth. Later answers must be that one."""
    first = send(port, request)
    overlay = request.startswith(f"POST {WITH_OVERLAY}".encode())
    Call(request, lambda response: _is_sound(response, overlay=overlay)).check(first)
    alone = json.loads(first.body)

    def is_right(response: Response) -> bool:
        if response.body == first.body:
            return True
        answer = json.loads(response.body) if response.status == 200 else {}
        return (
            answer.keys() == alone.keys()
            and all(
                abs(answer["probabilities"][k] - p) < _TOLERANCE for k, p in alone["probabilities"].items()
            )
            and math.isclose(len(response.body), len(first.body), rel_tol=0.05)
        )

    return Call(request, is_right)


def _is_sound(response: Response, *, overlay: bool) -> bool:
    if response.status != 200:
        return False
    answer = json.loads(response.body)
    if overlay and imagecodecs.jpeg8_decode(base64.b64decode(answer["overlay"].partition(",")[2])).std() < 1:
        return False
    return math.isclose(sum(answer["probabilities"].values()), 1, abs_tol=0.001)


def _head(method: str, path: str) -> bytes:
    return f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {KEY}\r\n".encode()


def _parts(header: str, contents: Iterable[bytes]) -> bytes:
    opening = f"--{_BOUNDARY}\r\n{header}\r\n\r\n".encode()
    return b"".join([*(opening + content + b"\r\n" for content in contents), f"--{_BOUNDARY}--\r\n".encode()])
