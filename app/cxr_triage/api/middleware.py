"""The ASGI middleware, from the outermost to the innermost."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPMethod
from ipaddress import ip_address

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cxr_triage.api.problems import ApiError, refuse
from cxr_triage.errors import OverloadedError
from cxr_triage.metrics import REQUEST_SECONDS, REQUESTS
from cxr_triage.runtime.logs import request_id
from cxr_triage.runtime.workers import WorkerPool

OWN_LIMITS = "own_body_limits"
"""A reader of uploads sets this in the scope, to say that it keeps its own limits."""

_MAX_JSON_BYTES = 64 * 1024
_REQUEST_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")  # This has no room for a UID, which would reach the log.
_POLLED_ROUTES = ("/healthz", "/readyz", "/metrics")
_SECURITY_HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}

log = logging.getLogger(__name__)


class BodyLimitMiddleware:
    """Keeps bodies other than uploads small and prompt, since FastAPI reads JSON before it checks the key.

    It also discards the rest of a refused upload before it ends the response. A connection that closed with
    unread bytes would be reset, and a client that reads only after it has sent would never see the refusal.

    Starlette's `RequestBodyLimitMiddleware` does neither that nor the timeout, and it replaces our problem
    document with plain text whenever `Content-Length` is over the limit.
    """

    def __init__(self, app: ASGIApp, *, timeout: float) -> None:
        self._app = app
        self._timeout = timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request."""
        headers = Headers(raw=scope.get("headers", []))
        if headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers:
            return await self._app(scope, receive, send)
        deadline = asyncio.get_running_loop().time() + self._timeout
        received = 0
        unread = True
        held_open = False

        async def read() -> Message:
            nonlocal received, unread
            message = await receive()
            received += len(message.get("body", b""))
            unread = unread and message.get("more_body", False)
            return message

        async def read_within_limits() -> Message:
            if OWN_LIMITS in scope or not unread:
                return await read()
            try:
                async with asyncio.timeout_at(deadline):
                    message = await read()
            except TimeoutError:
                raise HTTPException(408, "The body did not arrive in time.") from None
            if received > _MAX_JSON_BYTES:
                raise HTTPException(413, f"The body is over the limit of {_MAX_JSON_BYTES // 1024} KiB.")
            return message

        async def send_held_open(message: Message) -> None:
            nonlocal unread, held_open
            if unread and message["type"] == "http.response.body":
                message = {**message, "more_body": True}
                held_open = True
            elif unread and ("expect" in headers or message.get("status") == 408):  # The rest may never come.
                message["headers"] = [*message["headers"], (b"connection", b"close")]
                unread = message["status"] != 408
            await send(message)

        await self._app(scope, read_within_limits, send_held_open)
        if held_open:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timeout):
                    while unread:
                        await read()
            await send({"type": "http.response.body"})
        return None


class AccessLogMiddleware:
    """Gives each request an id, the headers that every response has, one log line, and its metrics."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request, and turn an unexpected exception into a problem document."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        status = 0
        offered = Headers(scope=scope).get("x-request-id", "")
        identifier = offered if _REQUEST_ID.fullmatch(offered) else os.urandom(8).hex()
        token = request_id.set(identifier)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in (*_SECURITY_HEADERS.items(), ("x-request-id", identifier)):
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            log.exception("Request failed")
            if not status:
                failure = ApiError("internal_error", f"The service failed on request {identifier}.")
                await refuse(scope, failure)(scope, receive, send_with_headers)
        finally:
            _record_request(scope, status, time.perf_counter() - began)
            request_id.reset(token)
        return None


def _record_request(scope: Scope, status: int, seconds: float) -> None:
    """Log and count the request by its route's template, since a path may hold a study's UID."""
    mount = scope.get("root_path")
    route = getattr(scope.get("route"), "path", mount or "unmatched")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    REQUESTS.labels(method, route, status).inc()
    REQUEST_SECONDS.labels(route).observe(seconds)
    fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
    fields |= {"key": scope.get("key_name"), "code": scope.get("problem")}
    frequent = (route in _POLLED_ROUTES and status == 200) or fields["code"] == "overloaded"
    level = logging.DEBUG if frequent else logging.INFO
    log.log(level, "Request", extra={name: value for name, value in fields.items() if value is not None})


class LoadSheddingMiddleware:
    """Refuses films at overload before routing, which costs more than the rest of a refusal together."""

    def __init__(self, app: ASGIApp, *, workers: WorkerPool, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._workers = workers
        self._routes = {route.path: route for route in routes if isinstance(route, Route)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request."""
        app = self._app
        if route := self._routes.get(scope.get("path", "")):
            try:
                self._workers.admit()
            except OverloadedError as error:
                scope["route"] = route
                app = refuse(scope, error)
        await app(scope, receive, send)


class SameOriginMiddleware:
    """Keeps web pages from using a visitor's browser against the service.

    Without keys, being on this machine is the only credential, and any page that is open here has it. With
    keys, a browser that remembers a Basic password lends it to any page, but it never lends a Bearer token.
    """

    def __init__(self, app: ASGIApp, *, keyless: bool) -> None:
        self._app = app
        self._keyless = keyless

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request."""
        error = self._find_fault(scope["method"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refuse(scope, error) if error else self._app)(scope, receive, send)

    def _find_fault(self, method: str, headers: Headers) -> ApiError | None:
        if self._keyless and not _names_this_machine(headers.get("host", "localhost")):
            message = "Without API keys, the service answers only as localhost or a loopback address."
            return ApiError("foreign_host", message)
        if not _is_from_another_origin(headers):
            return None
        own_token = not self._keyless and headers.get("authorization", "").lower().startswith("bearer ")
        followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if own_token or followed_link:
            return None
        return ApiError("cross_origin", "Pages on other origins may not use this service.")


def _names_this_machine(host: str) -> bool:
    """Judge the name itself, since a foreign name that resolves to loopback is DNS rebinding."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return name.lower() == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def _is_from_another_origin(headers: Headers) -> bool:
    # Browsers send Sec-Fetch-Site only over HTTPS and to loopback, but they send Origin with every write.
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
