"""The results that have not arrived yet."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query

from cxr_triage.api.auth import KeyName, authenticate
from cxr_triage.api.hospital.state import SharedHospital
from cxr_triage.api.hospital.views import UndeliveredPage
from cxr_triage.api.hospital.worklist import audit
from cxr_triage.api.problems import RequestError, documented
from cxr_triage.worklist.listing import Paging

router = APIRouter(
    prefix="/v1/deliveries",
    tags=["PACS"],
    dependencies=[Depends(authenticate)],
    responses=documented(401, 503),
)


@router.get("", summary="List undelivered results")
def list_undelivered(paging: Annotated[Paging, Query()], hospital: SharedHospital) -> UndeliveredPage:
    """Each with its last error. Those that have failed most come first."""
    results = hospital.outbox.waiting(limit=paging.limit, offset=paging.offset)
    return UndeliveredPage(**vars(hospital.outbox.backlog()), results=results)


@router.delete("/{delivery_id}", summary="Give a result up", status_code=204, responses=documented(404))
def abandon(
    delivery_id: Annotated[int, Path(ge=1, le=2**53)], hospital: SharedHospital, key: KeyName
) -> None:
    """For one that will never be taken. Until then it is tried again, and its study does not expire."""
    if not hospital.outbox.abandon(delivery_id):
        raise RequestError(404, "unknown_delivery", "No such result is waiting.")
    audit.info("Result given up", extra={"key": key, "delivery": delivery_id})
