"""The RIS's orders and merges, which are kept apart from the studies for films that are still to come."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from cxr_triage.worklist import ris
from cxr_triage.worklist.events import OrderChanged, PatientUpdated, ReportFinalized
from cxr_triage.worklist.header import Patient, PatientId
from cxr_triage.worklist.study import Order
from cxr_triage.worklist.tables import merges, orders

_SELECT_ORDERS = orders.select().where(
    orders.c.patient_id == sa.bindparam("patient"),
    orders.c.accession_number.in_(sa.bindparam("numbers", expanding=True)),
)
_SELECT_MERGES = merges.select().where(merges.c.patient_id == sa.bindparam("patient"))


def find_orders(connection: sa.Connection, patient: PatientId, numbers: Collection[str]) -> dict[str, Order]:
    """Return the patient's orders that have these accession numbers, by number."""
    if not (patient.id and any(numbers)):
        return {}
    rows = connection.execute(_SELECT_ORDERS, {"patient": patient.id, "numbers": list(numbers)})
    return {
        row.accession_number: Order.model_validate_json(row.state)
        for row in sorted(rows, key=lambda row: row.changed_at)
        if patient.matches(PatientId(id=row.patient_id, issuer=row.patient_issuer))
    }


def record_order(connection: sa.Connection, event: OrderChanged | ReportFinalized, now: datetime) -> None:
    """Keep what a message says of an order, under each of the patient's numbers."""
    for number in dict.fromkeys(event.patient_ids):
        known = find_orders(connection, number, [event.accession_number]).get(event.accession_number)
        _put_order(connection, number, event.accession_number, ris.order_after(known, event), now)


def survivor_of(connection: sa.Connection, patient: Patient) -> Patient:
    """Return the patient whom this one has been merged into, or else this one."""
    for row in connection.execute(_SELECT_MERGES, {"patient": patient.id}):
        if patient.matches(PatientId(id=row.patient_id, issuer=row.patient_issuer)):
            survivor = Patient.model_validate_json(row.survivor)
            details = {name: value for name, value in vars(survivor).items() if value}
            return patient.replace(
                **details | {"issuer": patient.issuer and (survivor.issuer or patient.issuer)}
            )
    return patient


def record_update(
    connection: sa.Connection, event: PatientUpdated, known: Collection[PatientId], now: datetime
) -> None:
    """Follow a patient update. A merge is kept only for a patient who has an order, or is `known` by a study.

    An ADT feed carries the whole hospital, and most of it is none of our business.
    """
    ids = [number.id for number in (*event.patient_ids, *event.merged_ids)]
    for row in connection.execute(merges.select().where(merges.c.survivor_id.in_(ids))).all():
        survivor = Patient.model_validate_json(row.survivor)
        if ris.concerns(event, survivor):
            gone = PatientId(id=row.patient_id, issuer=row.patient_issuer)
            _put_merge(connection, gone, ris.patient_after(survivor, event), now)
    for gone in event.merged_ids:
        survivor = ris.patient_after(Patient(id=gone.id, issuer=gone.issuer), event)
        if _move_orders(connection, gone, survivor, now) or any(map(gone.matches, known)):
            _put_merge(connection, gone, survivor, now)


def expire(connection: sa.Connection, before: datetime) -> None:
    """Delete the orders and merges of which nothing has been heard since then. Studies keep their own."""
    connection.execute(orders.delete().where(orders.c.changed_at < before))
    connection.execute(merges.delete().where(merges.c.changed_at < before))


def _move_orders(connection: sa.Connection, gone: PatientId, survivor: PatientId, now: datetime) -> bool:
    rows = connection.execute(orders.select().where(orders.c.patient_id == gone.id)).all()
    rows = [row for row in rows if gone.matches(PatientId(id=row.patient_id, issuer=row.patient_issuer))]
    for row in rows:
        if not find_orders(connection, survivor, [row.accession_number]):
            _put_order(connection, survivor, row.accession_number, Order.model_validate_json(row.state), now)
    return bool(rows)


def _put_order(
    connection: sa.Connection, patient: PatientId, number: str, order: Order, now: datetime
) -> None:
    key = {"patient_id": patient.id, "patient_issuer": patient.issuer, "accession_number": number}
    connection.execute(orders.delete().filter_by(**key))
    connection.execute(orders.insert(), key | {"state": order.model_dump_json(), "changed_at": now})


def _put_merge(connection: sa.Connection, gone: PatientId, survivor: Patient, now: datetime) -> None:
    key = {"patient_id": gone.id, "patient_issuer": gone.issuer}
    connection.execute(merges.delete().filter_by(**key))
    if not gone.matches(survivor):  # Otherwise the merge has been undone.
        row = {"survivor_id": survivor.id, "survivor": survivor.model_dump_json(), "changed_at": now}
        connection.execute(merges.insert(), key | row)
