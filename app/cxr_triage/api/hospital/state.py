"""What these routes share, and the work that goes on between requests."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, FastAPI, Request
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from cxr_triage.api.problems import RequestError
from cxr_triage.api.service import Service
from cxr_triage.delivery.outbox import Outbox
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.ingest.intake import Intake
from cxr_triage.metrics import UNDELIVERED
from cxr_triage.worklist.database import open_database
from cxr_triage.worklist.listing import Listing
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.store import Store

if TYPE_CHECKING:
    from cxr_triage.delivery.courier import Courier

log = logging.getLogger(__name__)

_TIDY_SECONDS = 30


@dataclass(frozen=True)
class Hospital:
    intake: Intake
    store: Store
    listing: Listing
    outbox: Outbox
    couriers: list["Courier"]


async def _hospital_of(request: Request) -> AsyncIterator[Hospital]:
    try:
        yield request.app.state.hospital
    except (OperationalError, PoolTimeoutError):
        log.exception("The database failed")
        message = "The worklist's database cannot be used just now. Try again shortly."
        raise RequestError(503, "database_unavailable", message, headers=[("Retry-After", "5")]) from None


SharedHospital = Annotated[Hospital, Depends(_hospital_of, scope="function")]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    service: Service = app.state.service
    settings, destinations = WorklistSettings.load(), DeliverySettings.load()
    url = settings.database_url.get_secret_value() if settings.database_url else None
    engine = open_database(url, data_dir=service.settings.data_dir)
    async with AsyncExitStack() as stack:
        stack.callback(engine.dispose)
        store, listing, outbox = Store(engine, settings), Listing(engine), Outbox(engine)
        outbox.hurry()
        couriers = _start_couriers(destinations, outbox, listing)
        for courier in couriers:
            stack.callback(courier.stop)
        intake = Intake(service.assess, store, {kind for courier in couriers for kind in courier.kinds})
        app.state.hospital = Hospital(intake, store, listing, outbox, couriers)
        UNDELIVERED.set_function(lambda: _count_undelivered(outbox))
        stack.callback(UNDELIVERED.set_function, lambda: math.nan)
        stack.callback(asyncio.create_task(_keep_tidy(store)).cancel)
        yield


def _start_couriers(settings: DeliverySettings, outbox: Outbox, listing: Listing) -> list["Courier"]:
    if not (settings.pacs_url or settings.webhook_url):
        return []
    # A service with nowhere to deliver starts sooner without an HTTP client.
    from cxr_triage.delivery.archive import Archive
    from cxr_triage.delivery.courier import Courier
    from cxr_triage.delivery.webhook import Webhook

    archive = Archive(settings) if settings.pacs_url else None
    webhook = Webhook(settings, listing) if settings.webhook_url else None
    return [Courier(outbox, destination) for destination in (archive, webhook) if destination]


def _count_undelivered(outbox: Outbox) -> float:
    try:
        return outbox.backlog().total
    except SQLAlchemyError:  # The other metrics matter most just then.
        return math.nan


async def _keep_tidy(store: Store) -> None:
    while True:
        try:
            await asyncio.to_thread(store.promote_overdue)
            while count := await asyncio.to_thread(store.expire):
                log.info("Studies expired", extra={"count": count})
                await asyncio.sleep(0.1)  # SQLite has one writer, and films come first.
        except SQLAlchemyError:
            log.exception("The worklist could not be tidied")
        await asyncio.sleep(_TIDY_SECONDS)
