"""The audit trail: who listed, opened or changed which studies, and when.

Entries name studies only by their `id`, so they hold no patient data and are kept when a study expires.
"""

import logging
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa

from cxr_triage.worklist import events
from cxr_triage.worklist.rules import Transition
from cxr_triage.worklist.tables import Moment, metadata, now

REPEAT_SECONDS = 600
"""A study that a key's lists keep showing is recorded this often, since the page lists every few seconds."""

log = logging.getLogger("cxr_triage.audit")
log.setLevel(logging.INFO)  # These lines are written whatever the level of the other logs.

audit_entries = sa.Table(
    "audit_entries",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("at", Moment, nullable=False, index=True),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("studies", sa.Text, nullable=False),  # The ids are separated by spaces.
    sa.Column("detail", sa.Text, nullable=False),
    sqlite_autoincrement=True,
)


class AuditAction(StrEnum):
    """The kinds of action that the audit trail records."""

    LIST = "list"
    OPEN = "open"
    MARK_READ = "mark_read"
    MARK_UNREAD = "mark_unread"
    RECEIVE = "receive"
    CORRECT = "correct"
    MOVE = "move"
    REJECT = "reject"
    ORDER = "order"
    FINAL_REPORT = "final_report"
    UPDATE_PATIENT = "update_patient"
    EXPIRE = "expire"
    GIVE_UP = "give_up"
    RESET_BASELINE = "reset_baseline"
    READ_AUDIT = "read_audit"


@dataclass(frozen=True)
class AuditEntry:
    """One recorded action."""

    id: int
    at: datetime
    actor: str
    action: AuditAction
    studies: list[str]
    detail: str


_LOG_MESSAGES = {
    AuditAction.OPEN: "Study opened",
    AuditAction.MARK_READ: "Study marked read",
    AuditAction.MARK_UNREAD: "Study marked unread",
    AuditAction.GIVE_UP: "Result given up",
}

# The actors that are no key have a colon, which no key's name can.
_HL7 = ":hl7"
_SERVICE = ":service"

_ACTIONS_OF_PEERS: dict[type, tuple[AuditAction, str]] = {
    events.OrderChanged: (AuditAction.ORDER, _HL7),
    events.ReportFinalized: (AuditAction.FINAL_REPORT, _HL7),
    events.PatientUpdated: (AuditAction.UPDATE_PATIENT, _HL7),
    events.Expired: (AuditAction.EXPIRE, _SERVICE),
}


def dicom_actor(ae_title: str) -> str:
    """Return the name under which the trail records a sender by C-STORE."""
    return f":dicom:{ae_title}"


def record_transition(connection: sa.Connection, transition: Transition) -> None:
    """Record a change to a study, in the transaction that makes it. This is an observer of the repository."""
    study = transition.after or transition.before
    cause = _cause_of(transition)
    if study and cause:
        action, actor = cause
        state = "withdrawn" if study.withdrawn else "read" if study.reading else "unread"
        _write(connection, action, actor, [study.id], f"{study.triage.priority}, {state}")


class AuditTrail:
    """Records what callers do that changes no study, and reads the whole trail."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._listed: dict[str, set[str]] = {}
        self._listed_since = time.monotonic()

    def record(
        self, action: AuditAction, *, actor: str, studies: Collection[str] = (), detail: str = ""
    ) -> None:
        """Record an action, or raise if it cannot be. `detail` must hold no patient data.

        A listing leaves out the studies that this actor was recently recorded to have been shown.
        """
        if action is AuditAction.LIST and (recent := self._recently_listed(actor)) is not None:
            studies = [study for study in studies if study not in recent]
            if not studies:
                return
        with self._engine.begin() as connection:
            _write(connection, action, actor, studies, detail)
        if action is AuditAction.LIST:
            with self._lock:
                self._listed.setdefault(actor, set()).update(studies)

    def entries(
        self,
        *,
        limit: int,
        before: int | None = None,
        actor: str | None = None,
        action: AuditAction | None = None,
        study: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[AuditEntry]:
        """Return the entries that meet every given condition, newest first. `before` is an entry's `id`."""
        columns = audit_entries.c
        query = sa.select(audit_entries).order_by(columns.id.desc()).limit(limit)
        if before:
            query = query.where(columns.id < before)
        if actor:
            query = query.where(columns.actor == actor)
        if action:
            query = query.where(columns.action == action.value)
        if study:
            query = query.where(columns.studies.contains(study, autoescape=True))
        if since:
            query = query.where(columns.at >= since)
        if until:
            query = query.where(columns.at < until)
        with self._engine.connect() as connection:
            return [
                AuditEntry(
                    row.id, row.at, row.actor, AuditAction(row.action), row.studies.split(), row.detail
                )
                for row in connection.execute(query)
            ]

    def _recently_listed(self, actor: str) -> set[str] | None:
        with self._lock:
            if time.monotonic() - self._listed_since >= REPEAT_SECONDS:
                self._listed = {}
                self._listed_since = time.monotonic()
            return self._listed.get(actor)


def _cause_of(transition: Transition) -> tuple[AuditAction, str] | None:
    """Return the action and its actor, or None for a change that only follows from another."""
    match event := transition.event:
        case events.MarkedRead():
            return AuditAction.MARK_READ, event.reader
        case events.MarkedUnread():
            return AuditAction.MARK_UNREAD, event.reader
        # An instance that nobody sent is being moved because the RIS merged its patient with another.
        case events.InstanceMoved():
            return AuditAction.MOVE, event.arrival.sent_by if event.arrival else _HL7
        case events.InstanceReceived():
            known = transition.before.instances if transition.before else {}
            is_correction = event.moved_from or event.header.sop_instance_uid in known
            return AuditAction.CORRECT if is_correction else AuditAction.RECEIVE, event.sent_by or _HL7
        case events.InstancesRejected():
            return AuditAction.REJECT, event.sent_by
    return _ACTIONS_OF_PEERS.get(type(event))


def _write(
    connection: sa.Connection, action: AuditAction, actor: str, studies: Collection[str], detail: str
) -> None:
    row = {
        "at": now(),
        "actor": actor,
        "action": action.value,
        "studies": " ".join(studies),
        "detail": detail,
    }
    connection.execute(audit_entries.insert(), row)
    if message := _LOG_MESSAGES.get(action):
        subject = {"delivery": int(detail)} if action is AuditAction.GIVE_UP else {"study": row["studies"]}
        log.info(message, extra={"key": actor, **subject})
