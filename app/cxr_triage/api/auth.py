"""API keys, sent as a Bearer token or as a Basic password."""

import base64
import hashlib
import hmac
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from cxr_triage.api.problems import RequestError
from cxr_triage.api.service import service_of

KEYLESS = "local"
"""The caller's name while no key is set."""


class _KeyCheck(HTTPBearer):
    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        keys = service_of(request).settings.api_keys
        if not keys:
            return KEYLESS
        # Digests are compared, and all of them, so that timing tells neither a key's length nor its place.
        offered = _digest(_offered_key(request.headers.get("authorization", "")))
        names = [
            name
            for name, key in keys.items()
            if hmac.compare_digest(offered, _digest(key.get_secret_value().encode()))
        ]
        if not names:
            raise _unauthorized(request)
        request.scope["key_name"] = names[0]
        return names[0]


authenticate = _KeyCheck(scheme_name="key", description="One of `CXR_TRIAGE_API_KEYS`, if any are set.")
"""A dependency that gives the name of the caller's key."""

KeyName = Annotated[str, Depends(authenticate)]


def _offered_key(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _unauthorized(request: Request) -> RequestError:
    # Some PACS send their password only when challenged. A browser would open a dialog over our pages.
    schemes = ("Basic", "Bearer") if request.scope["path"].startswith("/dicomweb/") else ("Bearer",)
    challenges = [("WWW-Authenticate", f'{scheme} realm="cxr-triage"') for scheme in schemes]
    message = "Send an API key, as `Authorization: Bearer KEY` or as the password of Basic."
    return RequestError(401, "unauthorized", message, headers=challenges)


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
