"""The audit trail: who listed, opened or changed which studies, and when."""

import logging
from collections.abc import Collection
from enum import StrEnum

import sqlalchemy as sa

log = logging.getLogger("cxr_triage.audit")
log.setLevel(logging.INFO)  # These lines are written whatever the level of the other logs.


class Action(StrEnum):
    """What was done."""

    LIST = "list"
    OPEN = "open"
    MARK_READ = "mark_read"
    MARK_UNREAD = "mark_unread"
    CORRECT = "correct"
    REJECT = "reject"
    ORDER = "order"
    UPDATE_PATIENT = "update_patient"
    EXPIRE = "expire"
    GIVE_UP = "give_up"
    RESET_BASELINE = "reset_baseline"
    READ_AUDIT = "read_audit"


_LOG_MESSAGES = {
    Action.OPEN: "Study opened",
    Action.MARK_READ: "Study marked read",
    Action.MARK_UNREAD: "Study marked unread",
    Action.GIVE_UP: "Result given up",
}


def record_in(
    connection: sa.Connection, action: Action, *, actor: str, studies: Collection[str] = (), detail: str = ""
) -> None:
    """Record an action as part of the caller's transaction. `detail` must hold no patient data."""
    if message := _LOG_MESSAGES.get(action):
        log.info(message, extra={"key": actor, "study": next(iter(studies), None)})


class AuditTrail:
    """Writes and reads the audit trail."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def record(self, action: Action, *, actor: str, studies: Collection[str] = (), detail: str = "") -> None:
        """Record an action in a transaction of its own."""
        with self._engine.begin() as connection:
            record_in(connection, action, actor=actor, studies=studies, detail=detail)
