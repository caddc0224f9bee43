"""What routes depend on: the services, the caller's key and its roles, and a check of the query's names."""

import base64
import hashlib
import hmac
from difflib import get_close_matches
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Header, Path
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from cxr_triage.api.problems import ApiError
from cxr_triage.runtime.services import Services
from cxr_triage.settings import PREFIX, Role

KEYLESS = "local"
"""The caller's name while no key is set."""

_query_names: dict[object, list[str]] = {}  # Routes cannot be hashed, so these go by endpoint.


def services_of(request: Request) -> Services:
    """Return the services of the application that took the request."""
    services: Services = request.app.state.services
    return services


async def _get_services(request: Request) -> Services:
    return services_of(request)  # FastAPI would run a plain function on a thread.


ServicesDep = Annotated[Services, Depends(_get_services)]
"""Annotate a route's parameter with this to get the services."""


class KeyCheck(HTTPBearer):
    """Lets in a key that has one of `roles`, or any key if there are none, and gives the key's name.

    The key comes as a Bearer token or as the password of Basic.
    """

    def __init__(self, *roles: Role) -> None:
        super().__init__(scheme_name="key", description=f"One of `{PREFIX}API_KEYS`, if any are set.")
        self.roles = roles

    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        """Return the name of the caller's key, or refuse the request."""
        keys = services_of(request).settings.api_keys
        if not keys:
            return KEYLESS
        # Digests are compared, and all of them, so that timing tells neither a key's length nor its place.
        offered = _digest(_offered_key(request.headers.get("authorization", "")))
        names = [
            name
            for name, key in keys.items()
            if hmac.compare_digest(offered, _digest(key.secret.get_secret_value().encode()))
        ]
        if not names:
            raise _unauthorized(request)
        name = request.scope["key_name"] = names[0]
        if self.roles and keys[name].roles.isdisjoint(self.roles):
            raise ApiError("forbidden", f"This needs a key with the role {' or '.join(self.roles)}.")
        return name


def requires(*roles: Role) -> Any:
    """Return a dependency that lets in a key with any of these roles, or any key if none is given."""
    return Depends(KeyCheck(*roles))


KeyName = Annotated[str, requires()]
"""Annotate a route's parameter with this to get the name of the caller's key."""


async def refuse_unknown_parameters(request: Request) -> None:
    """Refuse a query that the route would ignore, since the answer would not be the one asked for.

    Only the routes under /v1 are strict: probes and PACS add parameters of their own.
    """
    route = request.scope["route"]
    if not request.scope["query_string"] or not route.path.startswith("/v1/"):
        return
    known = _query_names_of(route)
    for name in request.query_params:
        if name not in known and name != "_":  # Libraries add `_` to get past caches.
            nearest = get_close_matches(name[:64].lower(), known, n=1, cutoff=0)
            advice = f"The nearest is `{nearest[0]}`." if nearest else "This route takes none."
            raise ApiError("unknown_parameter", f"There is no query parameter `{name[:64]}`. {advice}")


def _query_names_of(route: APIRoute) -> list[str]:
    if route.endpoint not in _query_names:
        fields = get_flat_params(route.dependant)
        names = [field.alias for field in fields if not isinstance(field.field_info, Path | Header)]
        names += [parameter["name"] for parameter in (route.openapi_extra or {}).get("parameters", ())]
        _query_names[route.endpoint] = names
    return _query_names[route.endpoint]


def _offered_key(authorization: str) -> bytes:
    scheme, _, credentials = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _unauthorized(request: Request) -> ApiError:
    # Some PACS send their password only when challenged. A browser would open a dialog over our pages.
    schemes = ("Basic", "Bearer") if request.scope["path"].startswith("/dicomweb/") else ("Bearer",)
    challenges = [("WWW-Authenticate", f'{scheme} realm="cxr-triage"') for scheme in schemes]
    message = "Send an API key, as `Authorization: Bearer KEY` or as the password of Basic."
    return ApiError("unauthorized", message, headers=challenges)


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
