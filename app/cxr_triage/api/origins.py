"""Keeps web pages from using a visitor's browser against the service."""

from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from cxr_triage.api.problems import RequestError, refuse


class OriginGuard:
    """Without keys, being on this machine is the only credential, and any page open here has it.

    With keys, a browser that remembers a Basic password lends it to any page; a Bearer token it never lends.
    """

    def __init__(self, app: ASGIApp, *, keyless: bool) -> None:
        self._app, self._keyless = app, keyless

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._check(scope["method"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (refuse(scope, error) if error else self._app)(scope, receive, send)

    def _check(self, method: str, headers: Headers) -> RequestError | None:
        if self._keyless and not _names_this_machine(headers.get("host", "localhost")):
            message = "Without API keys, the service answers only as localhost or a loopback address."
            return RequestError(403, "foreign_host", message)
        own_token = not self._keyless and headers.get("authorization", "").lower().startswith("bearer ")
        followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if _from_another_origin(headers) and not own_token and not followed_link:
            return RequestError(403, "cross_origin", "Pages on other origins may not use this service.")
        return None


def _names_this_machine(host: str) -> bool:
    """A foreign name that resolves to loopback is DNS rebinding."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _from_another_origin(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS and to loopback, but Origin with every write."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
