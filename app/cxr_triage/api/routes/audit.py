"""The route through which an operator reads the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query

from cxr_triage.api.dependencies import KeyName, ServicesDep, requires
from cxr_triage.api.problems import problems
from cxr_triage.api.schemas.audit import AuditEntryView, AuditPage, AuditQuery
from cxr_triage.settings import Role
from cxr_triage.worklist.audit import AuditAction

router = APIRouter(
    tags=["Service"], dependencies=[requires(Role.OPERATOR)], responses=problems("database_unavailable")
)


@router.get("/v1/audit", summary="Read the audit trail")
def read_audit(query: Annotated[AuditQuery, Query()], services: ServicesDep, key: KeyName) -> AuditPage:
    """List who listed, opened or changed which studies. Reading the trail is itself recorded."""
    found = services.audit.entries(**query.model_dump(exclude={"limit"}), limit=query.limit + 1)
    services.audit.record(AuditAction.READ_AUDIT, actor=key)
    entries = [AuditEntryView.model_validate(entry) for entry in found[: query.limit]]
    return AuditPage(entries=entries, next=entries[-1].id if len(found) > query.limit else None)
