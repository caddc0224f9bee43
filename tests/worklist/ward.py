"""A worklist that is filled with made-up outcomes, so that no test depends on what a model says."""

import uuid
from datetime import timedelta

import sqlalchemy as sa

from cxr_triage.delivery.outbox import Outbox
from cxr_triage.triage.prediction import Prediction
from cxr_triage.worklist.database import open_database
from cxr_triage.worklist.listing import Filters, Listing
from cxr_triage.worklist.records import Arrival, Outcome, Rank
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.store import Store
from cxr_triage.worklist.tables import now, studies

PROBABILITIES = {"covid": 0.1, "lung_opacity": 0.7, "normal": 0.15, "viral_pneumonia": 0.05}


def prediction(priority="urgent", **fields):
    defaults = {
        "label": "lung_opacity",
        "probabilities": PROBABILITIES,
        "urgency": 0.5,
        "reason": f"It is {priority}.",
        "involvement": {"left": 0.1, "right": 0.3, "total": 0.2, "sides": "image"},
        "inverted": False,
        "limits": "",
        "model": {"name": "made-up", "version": "7"},
        "explained": "lung_opacity",
        "heatmap": [[0, 1]],
    }
    return Prediction(priority=priority, **defaults | fields)


def outcome(kind, *, picture=None):
    """`kind` is a priority, `unreadable` or `lateral`."""
    if kind == "unreadable":
        return Outcome(Rank.NOT_ASSESSED, "It is cut short.", cause="truncated_file")
    if kind == "lateral":
        return Outcome(Rank.ASIDE, "It is lateral.", cause="lateral_view")
    heatmaps = {label: [[i == 0, i == 1], [i == 2, i == 3]] for i, label in enumerate(PROBABILITIES)}
    return Outcome(Rank[kind.upper()], f"It is {kind}.", prediction(kind), picture=picture, heatmaps=heatmaps)


class Ward:
    def __init__(self, url=None, *, data_dir=None):
        self.engine = open_database(url, data_dir=data_dir)
        self.store = Store(self.engine, WorklistSettings())
        self.listing, self.outbox = Listing(self.engine), Outbox(self.engine)

    def admit(self, name, *kinds, parcels=(), picture=None, **facts):
        """Films for the one study of the patient `name`. Gives the study."""
        for kind in kinds:
            about = {"study_uid": name, "sop_instance_uid": uuid.uuid4().hex, "patient_name": name, **facts}
            arrival = Arrival(**about)
            self.store.add(arrival, outcome(kind, picture=picture), parcels)
        return self.listing.study(arrival.study_id)

    def age(self, study, **delta):
        then = now() - timedelta(**delta)
        with self.engine.begin() as connection:
            connection.execute(
                studies.update().where(studies.c.id == study.id), {"waiting_since": then, "changed_at": then}
            )

    def names(self, **filters):
        return [study.patient_name for study in self.listing.page(Filters(**filters))[0]]

    def count(self, table):
        with self.engine.connect() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(table))
