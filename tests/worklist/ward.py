"""A worklist that is filled with made-up outcomes, so that no test depends on what a model says."""

import importlib
import uuid
from datetime import timedelta

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cxr_triage.inference.manifest import OPACITY_SPEC
from cxr_triage.worklist.database import open_database
from cxr_triage.worklist.events import InstanceReceived, InstancesRejected, MarkedRead
from cxr_triage.worklist.header import InstanceHeader, Patient
from cxr_triage.worklist.message import Action, Scope, Subscription
from cxr_triage.worklist.outbox import Outbox
from cxr_triage.worklist.outcome import Outcome, StoredAssessment
from cxr_triage.worklist.repository import Repository
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.tables import LISTED, QUEUE_ORDER, films, metadata, now, studies

PROBABILITIES = {"covid": 0.1, "lung_opacity": 0.7, "normal": 0.15, "viral_pneumonia": 0.05}
HEATMAPS = {
    label: [[float(i == 0), float(i == 1)], [float(i == 2), float(i == 3)]]
    for i, label in enumerate(PROBABILITIES)
}

REPORT = Subscription("report", Scope.FILM)
OVERLAY = Subscription(
    "overlay", Scope.FILM, needs_picture=True, actions=frozenset({Action.NEW, Action.REPLACEMENT})
)
REJECTION = Subscription("rejection", Scope.FILM, actions=frozenset({Action.REPLACEMENT, Action.WITHDRAWAL}))
HL7 = Subscription("hl7", Scope.STUDY)
WEBHOOK = Subscription("webhook", Scope.STUDY, latest_only=True)


def assessment(priority="urgent", **fields):
    is_present = priority != "routine"
    opacity = {
        "name": "opacity",
        "words": "opacity",
        "code": OPACITY_SPEC.code,
        "probability": 0.85 if is_present else 0.05,
        "present": is_present,
        "priority": priority,
        "side": "right" if is_present else None,
        "map": [[0, 0.85], [0, 0]] if is_present else None,
    }
    defaults = {
        "label": "lung_opacity",
        "probabilities": PROBABILITIES,
        "urgency": 0.5,
        "reason": f"It is {priority}.",
        "findings": [opacity],
        "involvement": {"left": 0.1, "right": 0.3, "total": 0.2, "sides": "image"},
        "limits": "",
        "model": {"name": "made-up", "version": "7"},
    }
    return StoredAssessment(priority=priority, **defaults | fields)


def outcome(kind, *, digest=None, **fields):
    """`kind` is a priority, `unreadable`, `raw`, `lateral` or `dose report`."""
    if kind == "unreadable":
        return Outcome(reason="It is cut short.", cause="truncated_file")
    if kind == "raw":
        return Outcome(reason="It is FOR PROCESSING.", cause="for_processing")
    if kind == "dose report":
        return Outcome(reason="It has no pixels.", cause="no_pixel_data", excluded=True)
    if kind == "lateral":
        return Outcome(reason="It is lateral.", cause="lateral_view", excluded=True, digest=digest or kind)
    assessed = assessment(kind, **fields)
    return Outcome(reason=assessed.reason, assessment=assessed, digest=digest or kind)


def header(name, **facts):
    """Of a new instance in the study of the patient `name`."""
    patient = Patient(
        id=facts.pop("patient_id", ""),
        issuer=facts.pop("issuer", ""),
        name=name,
        birth_date=facts.pop("birth_date", None),
    )
    uid = facts.get("sop_instance_uid", f"2.25.{uuid.uuid4().int}")
    defaults = {"study_uid": name, "sop_instance_uid": uid, "series_uid": f"{uid}.1", "patient": patient}
    return InstanceHeader(sop_class_uid="1.2.840.10008.5.1.4.1.1.1", **defaults | facts)


def assert_schema_is_current(engine):
    importlib.import_module("cxr_triage.runtime.services")  # Each part declares its own tables.
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


class Ward:
    """Its clock can be moved: see `wait`."""

    def __init__(self, url=None, *, data_dir=None, subscriptions=(), observers=(), **settings):
        self.engine = open_database(url, data_dir=data_dir)
        self.offset = timedelta()
        self.repository = Repository(
            self.engine,
            WorklistSettings(**settings),
            subscriptions=subscriptions,
            observers=observers,
            clock=self.now,
        )
        self.outbox = Outbox(self.engine)

    def now(self):
        return now() + self.offset

    def wait(self, **delta):
        """Move the worklist's clock on, or back. The outbox keeps the real time."""
        self.offset += timedelta(**delta)

    def admit(self, name, *kinds, picture=None, **facts):
        """Send an instance of each kind, or with each outcome, and return the study that holds the last."""
        for kind in kinds:
            made = outcome(kind) if isinstance(kind, str) else kind
            event = InstanceReceived(
                header(name, **facts), made, picture, HEATMAPS if made.assessment else {}
            )
            changes = self.repository.apply(event)
        own = [change.after.id for change in changes if isinstance(change.event, InstanceReceived)]
        holder = sa.select(films.c.study_id).where(films.c.sop_instance_uid == event.header.sop_instance_uid)
        return self.repository.study(own[0] if own else self.scalar(holder) or "")

    def reject(self, name, *uids, **facts):
        note = InstancesRejected(header(name, **facts), uids, "Rejected for Patient Safety Reasons")
        return self.repository.apply(note)

    def read(self, study, reader="ann", **opinion):
        return self.repository.apply(MarkedRead(study.id, reader, **opinion))[0].after

    def reload(self, study):
        return self.repository.study(study.id)

    def names(self):
        """List the patients of the unread studies, in reading order."""
        unread = sa.select(studies.c.patient_name).where(LISTED, studies.c.read_at.is_(None))
        with self.engine.connect() as connection:
            return connection.scalars(unread.order_by(*QUEUE_ORDER)).all()

    def drain(self, *kinds):
        """Deliver every message of these kinds that is due, and return them in order."""
        messages = []
        while True:
            with self.outbox.claim(kinds) as claim:
                if claim is None:
                    return messages
                messages.append(claim.message)
                claim.delivered()

    def count(self, table):
        return self.scalar(sa.select(sa.func.count()).select_from(table))

    def scalar(self, query):
        with self.engine.connect() as connection:
            return connection.scalar(query)
