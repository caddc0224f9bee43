"""The routes for results that have not arrived yet."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from cxr_triage.api.dependencies import KeyName, ServicesDep, requires
from cxr_triage.api.problems import ApiError, problems
from cxr_triage.api.schemas.deliveries import DeliveriesQuery, UndeliveredPage, UndeliveredResult
from cxr_triage.settings import Role
from cxr_triage.worklist.audit import AuditAction

router = APIRouter(prefix="/v1/deliveries", tags=["PACS"], dependencies=[requires(Role.OPERATOR)])

_DeliveryId = Annotated[int, Path(ge=1, le=2**53, description="An `id` from the list.", examples=[1])]


@router.get(
    "",
    summary="List undelivered results",
    response_description="The results that are waiting.",
    responses=problems("database_unavailable"),
)
def list_undelivered(query: Annotated[DeliveriesQuery, Query()], services: ServicesDep) -> UndeliveredPage:
    """List what the destinations have not taken yet, each with its last error."""
    backlog = services.outbox.backlog()
    waiting = services.outbox.waiting(limit=query.limit, offset=query.offset)
    results = [UndeliveredResult.model_validate(one, from_attributes=True) for one in waiting]
    return UndeliveredPage(total=backlog.total, failing=backlog.failing, results=results)


@router.delete(
    "/{delivery_id}",
    summary="Give a result up",
    status_code=204,
    response_description="It will not be tried again.",
    responses=problems("unknown_delivery", "database_unavailable"),
)
def abandon(delivery_id: _DeliveryId, services: ServicesDep, key: KeyName) -> None:
    """Drop a result that will never be taken. Until then it is tried again, and its study does not expire."""
    if not services.outbox.abandon(delivery_id):
        raise ApiError("unknown_delivery", "No such result is waiting.")
    services.audit.record(AuditAction.GIVE_UP, actor=key, detail=str(delivery_id))
