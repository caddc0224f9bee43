"""The monitoring figures, their page and their reports. None of them holds patient data."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from cxr_triage.api.dependencies import KeyName, ServicesDep, requires
from cxr_triage.api.problems import ApiError, problems
from cxr_triage.api.routes.page import page_file
from cxr_triage.api.schemas.monitoring import BaselineReset, MonitoringView
from cxr_triage.settings import Role
from cxr_triage.validation.monitoring.figures import Alarms, Summary
from cxr_triage.validation.monitoring.summary import Selection
from cxr_triage.worklist.audit import AuditAction

SelectionQuery = Annotated[Selection, Query()]

_VIEWERS = [requires(Role.READER, Role.OPERATOR)]
_PROBLEMS = problems("database_unavailable")

router = APIRouter(tags=["Monitoring"])

# The routes that write for people import `report` themselves, since Jinja2 would slow every start.


class _CsvResponse(Response):
    media_type = "text/csv"


@router.get("/v1/monitoring", summary="Get the figures", dependencies=_VIEWERS, responses=_PROBLEMS)
def get_monitoring(selection: SelectionQuery, services: ServicesDep) -> Summary:
    """Give the figures of the monitoring page, by week, station and model version."""
    return services.monitor.summary(selection)


@router.get("/v1/monitoring/drift", summary="List drift alarms", dependencies=_VIEWERS, responses=_PROBLEMS)
def get_drift(services: ServicesDep) -> Alarms:
    """List the stations whose films have moved away from their baselines. It is cheap enough to poll."""
    return Alarms(alarms=services.monitor.alarms())


@router.post(
    "/v1/monitoring/baseline",
    summary="Learn a new baseline",
    dependencies=[requires(Role.OPERATOR)],
    responses=problems("unknown_station", "body_too_large", "database_unavailable"),
)
def reset_baseline(reset: BaselineReset, services: ServicesDep, key: KeyName) -> Alarms:
    """End a station's alarms, and learn its baseline anew from its next films. Give the other alarms."""
    if not services.monitor.reset_baseline(reset.station):
        raise ApiError("unknown_station")
    services.audit.record(AuditAction.RESET_BASELINE, actor=key, detail=reset.station)
    return Alarms(alarms=services.monitor.alarms())


@router.get(
    "/v1/monitoring/report.html",
    summary="Get the report",
    dependencies=_VIEWERS,
    responses=_PROBLEMS,
    response_class=HTMLResponse,
)
def get_report(selection: SelectionQuery, services: ServicesDep) -> HTMLResponse:
    """Give the figures as one HTML file that needs no other."""
    from cxr_triage.validation.monitoring.report import as_report

    return HTMLResponse(as_report(services.monitor.summary(selection), selection), headers=_saved_as("html"))


@router.get(
    "/v1/monitoring/report.csv",
    summary="Get the counts as CSV",
    dependencies=_VIEWERS,
    responses=_PROBLEMS,
    response_class=_CsvResponse,
)
def get_counts(selection: SelectionQuery, services: ServicesDep) -> _CsvResponse:
    """Give one row for each week, station and model version."""
    from cxr_triage.validation.monitoring.report import as_csv

    return _CsvResponse(as_csv(services.monitor.cells(selection)), headers=_saved_as("csv"))


@router.get("/monitoring", include_in_schema=False)
def monitoring_page() -> Response:
    """Serve the page, which asks for a key and then fetches its figures."""
    return page_file("monitoring.html")


@router.get("/monitoring/figures.css", include_in_schema=False)
def monitoring_styles() -> Response:
    """Serve the styles that the page shares with the report."""
    from cxr_triage.validation.monitoring.report import stylesheet

    return Response(stylesheet(), media_type="text/css")


@router.get("/monitoring/view", include_in_schema=False, dependencies=_VIEWERS)
def monitoring_view(selection: SelectionQuery, services: ServicesDep) -> MonitoringView:
    """Give the page its figures. They are drawn here, so that the page and the report cannot differ."""
    from cxr_triage.validation.monitoring.report import as_fragment

    summary = services.monitor.summary(selection)
    return MonitoringView(
        html=as_fragment(summary, selection),
        stations=[station.station for station in summary.stations],
        models=[model.model for model in summary.models],
    )


def _saved_as(extension: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="monitoring.{extension}"'}
