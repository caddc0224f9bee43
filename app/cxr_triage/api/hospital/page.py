"""The reading page's files. They hold no patient data: the page asks for a key, and fetches that with it."""

from importlib.resources import files

from fastapi import APIRouter, Response

from cxr_triage.api.problems import RequestError

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {file.name: file for file in (files("cxr_triage.api") / "page").iterdir()}

router = APIRouter(include_in_schema=False)


@router.get("/")
def page() -> Response:
    return page_file("index.html")


@router.get("/page/{name}")
def page_file(name: str) -> Response:
    if name not in _FILES:
        raise RequestError(404, "not_found", "Not Found")
    headers = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
    return Response(
        _FILES[name].read_bytes(), headers=headers, media_type=_MEDIA_TYPES[name.rpartition(".")[2]]
    )
