"""Care for the request bodies that `cxr_triage.api.body` does not read to their end."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

OWN_LIMITS = "own_body_limits"
"""Set in the scope by a reader that keeps its own limits."""

_MAX_BYTES = 64 * 1024


class BodyGuard:
    """Keeps other bodies small and prompt, as FastAPI reads JSON before it checks the key.

    It also discards the rest of a refused upload before ending the response. A connection that closed with
    unread bytes would be reset, and a client that reads only after it has sent would never see the refusal.
    """

    def __init__(self, app: ASGIApp, *, timeout: float) -> None:
        self._app, self._timeout = app, timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if headers.get("content-length", "0") == "0" and "transfer-encoding" not in headers:
            return await self._app(scope, receive, send)
        deadline = asyncio.get_running_loop().time() + self._timeout
        received, unread, held_open = 0, True, False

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
            if received > _MAX_BYTES:
                raise HTTPException(413, f"The body is over the limit of {_MAX_BYTES // 1024} KiB.")
            return message

        async def send_held_open(message: Message) -> None:
            nonlocal unread, held_open
            if unread and message["type"] == "http.response.body":
                message, held_open = {**message, "more_body": True}, True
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
