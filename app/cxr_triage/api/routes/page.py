"""The reading page: its files, and the routes that only it uses.

The files hold no patient data, so they need no key. The page asks for one, and fetches the rest with it.
"""

from contextlib import suppress
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from cxr_triage.api.body import read_film
from cxr_triage.api.dependencies import KeyName, ServicesDep, requires
from cxr_triage.api.problems import ApiError
from cxr_triage.api.routes.worklist import ReaderDep, listed_study
from cxr_triage.api.schemas.page import ClaimRequest, PageSetup, PresenceReport, TriedFile
from cxr_triage.api.schemas.worklist import OTHER_FINDING, ListedStudy, OpenedFilm
from cxr_triage.errors import FilmError
from cxr_triage.imaging import film_jpeg, open_dicom
from cxr_triage.runtime.services import Services
from cxr_triage.settings import MIB, Role
from cxr_triage.worklist.audit import AuditAction
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.outcome import Outcome, heatmaps_of
from cxr_triage.worklist.presence import Claim

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {file.name: file for file in (files("cxr_triage.api") / "page").iterdir()}
_READERS_ONLY = [requires(Role.READER)]

router = APIRouter(include_in_schema=False)


@router.get("/")
def page() -> Response:
    """Serve the page."""
    return page_file("index.html")


@router.get("/page/setup", dependencies=_READERS_ONLY)
async def setup(services: ServicesDep, key: KeyName) -> PageSetup:
    """Tell the page how the service is set up. This needs no database, so it can check a key in an outage."""
    findings = {spec.name: spec.words for spec in services.pipeline.findings}
    return PageSetup(
        key=key,
        shadow=services.settings.shadow,
        name_diseases=services.settings.name_diseases,
        max_bytes=int(services.settings.max_film_mib * MIB),
        findings=findings | {OTHER_FINDING: "something else"},
    )


@router.put("/page/presence", dependencies=_READERS_ONLY)
def report_presence(report: PresenceReport, services: ServicesDep, reader: ReaderDep) -> ListedStudy | None:
    """Note what a page has open, and give that study as it is now, so that the page sees any change."""
    services.presence.report(reader, report.study_id if report.active else None)
    if report.study_id is None:
        return None
    study = listed_study(services, report.study_id, reader)
    services.audit.record(AuditAction.LIST, actor=reader.key_name, studies=[study.id])
    return study


@router.post("/page/next", dependencies=_READERS_ONLY)
def claim_next(request: ClaimRequest, services: ServicesDep, reader: ReaderDep) -> Claim:
    """Give the reader a study that nobody else has open."""
    return services.presence.claim(reader, request.candidates, unread_only=request.unread_only)


@router.post("/page/try", dependencies=_READERS_ONLY)
async def try_file(request: Request, services: ServicesDep) -> TriedFile:
    """Assess a file that was dropped on the page. Nothing is stored."""
    services.workers.admit()
    content = await read_film(request)
    return await services.workers.run(lambda: _tried(services, content), holding=len(content))


@router.get("/page/{name}")
def page_file(name: str) -> Response:
    """Serve one of the pages' files, under a policy that lets them load nothing from elsewhere."""
    if name not in _FILES:
        raise ApiError("not_found")
    headers = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
    media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
    return Response(_FILES[name].read_bytes(), headers=headers, media_type=media_type)


def _tried(services: Services, content: bytes) -> TriedFile:
    header = InstanceHeader(study_uid="", sop_instance_uid="")
    with suppress(FilmError):  # A PNG or a JPEG names no patient.
        header = InstanceHeader.of(open_dicom(content))
    try:
        assessment = services.assess(content)
    except FilmError as error:
        outcome = Outcome(reason=error.message, cause=error.code)
        film = OpenedFilm.of(header, outcome, None, {})
    else:
        outcome = Outcome.of(assessment)
        film = OpenedFilm.of(header, outcome, film_jpeg(assessment.film.pixels), heatmaps_of(assessment))
    return TriedFile(
        patient_name=header.patient.name,
        patient_id=header.patient.id,
        priority=outcome.priority,
        urgency=outcome.urgency,
        reason=outcome.reason,
        cause=outcome.cause,
        films=[film],
    )
