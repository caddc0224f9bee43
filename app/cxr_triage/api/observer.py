"""Gives each request an id, the headers that every response has, one log line and its metrics."""

import logging
import os
import re
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cxr_triage.api.problems import RequestError, refuse
from cxr_triage.metrics import REQUEST_SECONDS, REQUESTS
from cxr_triage.runtime.logs import request_id

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""The form in which a caller's own request id is taken. It has no room for a UID."""
_POLLED = ("/healthz", "/readyz", "/metrics")
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "x-frame-options": "DENY"}

log = logging.getLogger(__name__)


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 0
        offered = Headers(scope=scope).get("x-request-id", "")
        identity = offered if _ID.fullmatch(offered) else os.urandom(8).hex()
        token = request_id.set(identity)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in (*_HEADERS.items(), ("x-request-id", identity)):
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            log.exception("Request failed")
            if not status:
                failure = RequestError(500, "internal_error", f"The service failed on request {identity}.")
                await refuse(scope, failure)(scope, receive, send_with_headers)
        finally:
            _record(scope, status, time.perf_counter() - began)
            request_id.reset(token)
        return None


def _record(scope: Scope, status: int, seconds: float) -> None:
    """By the route's template, since a path may hold a study's UID."""
    mount = scope.get("root_path")
    route = getattr(scope.get("route"), "path", mount or "unmatched")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    REQUESTS.labels(method, route, status).inc()
    REQUEST_SECONDS.labels(route).observe(seconds)
    fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
    fields |= {"key": scope.get("key_name"), "code": scope.get("problem")}
    frequent = (route in _POLLED and status == 200) or fields["code"] == "overloaded"
    level = logging.DEBUG if frequent else logging.INFO
    log.log(level, "Request", extra={name: value for name, value in fields.items() if value is not None})
