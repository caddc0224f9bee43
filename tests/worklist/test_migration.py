"""A database of schema 0001, as its release wrote it, opens whole.

`released/0001.json` has what that release listed for the two dumps, and the UIDs of each film's result.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from cxr_triage.delivery.dicom.objects import render
from cxr_triage.worklist.events import InstanceReceived, InstancesRejected, OrderChanged
from cxr_triage.worklist.header import PatientId
from cxr_triage.worklist.message import FilmReference
from cxr_triage.worklist.tables import now
from tests.sending import listed, parse, undelivered
from tests.worklist.ward import (
    OVERLAY,
    REJECTION,
    REPORT,
    WEBHOOK,
    Ward,
    assert_schema_is_current,
    header,
    outcome,
)

RELEASED = Path(__file__).with_name("released")
EXPECTED = json.loads((RELEASED / "0001.json").read_text(encoding="utf-8"))
KINDS = ("report", "overlay", "rejection", "webhook")
DELIVERED = {
    "study_uid": "2.25.3",
    "sop_instance_uid": "2.25.3.1",
    "patient_id": "P-3",
    "accession_number": "A-3",
}


@pytest.fixture
def released(database_url):
    """The URL of such a database."""
    if database_url.startswith("sqlite"):
        file = Path(database_url.removeprefix("sqlite:///"))
        file.parent.mkdir()
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript((RELEASED / "0001.sqlite.sql").read_text(encoding="utf-8"))
    else:
        with psycopg.connect(database_url) as connection:
            connection.execute((RELEASED / "0001.postgresql.sql").read_text(encoding="utf-8"))
    return database_url


@pytest.fixture
def ward(released):
    ward = Ward(released, subscriptions=[REPORT, OVERLAY, REJECTION, WEBHOOK])
    yield ward
    ward.engine.dispose()


def test_the_api_shows_every_study_as_it_was(released, make_client):
    client = make_client(
        DATABASE_URL=released, PRIOR_AFTER_DAYS=3, RETENTION_DAYS=36_500, MAX_WAIT_HOURS=8_760
    )
    studies = sorted(listed(client, status="all"), key=lambda study: study["accession_number"])

    for study, old in zip(studies, EXPECTED["studies"], strict=True):
        assert {name: study[name] for name in old} | {"overdue": False} == old
    assert [study["patient_id"] for study in listed(client, search="sorensen")] == ["P-1"]
    films = client.get(f"/v1/worklist/{studies[0]['id']}").json()["films"]
    assert [film["cause"] for film in films] == [None, "lateral_view"]
    assert (films[0]["prediction"]["priority"], len(films[0]["layers"]) >= 4) == ("stat", True)
    assert films[0]["picture"].startswith("data:image/jpeg")
    assert [result["last_error"] for result in undelivered(client)][:2] == [
        "The PACS cannot be reached.",
        None,
    ]


def test_the_tables_are_those_that_the_code_expects_and_waiting_results_keep_their_uids(ward):
    assert_schema_is_current(ward.engine)
    ward.outbox.hurry()
    with ward.outbox.claim(["overlay"]) as claim:
        overlay = parse(render(claim.message, claim.picture, name_diseases=False))
    assert (overlay.PatientName, overlay.SOPInstanceUID) == (
        "Sørensen^Åse",
        EXPECTED["uids"]["2.25.1.1"]["overlay"],
    )

    objects = ward.drain("report", "overlay")
    assert [(message.header.patient.name, message.priority) for message in objects] == [
        *[("Sørensen^Åse", "stat")] * 2,
        *[("Ordered^Stat", "stat")] * 2,
    ]
    for message in objects:
        assert message.uid(message.kind) == EXPECTED["uids"][message.header.sop_instance_uid][message.kind]
    webhooks = [(message.header.patient.id, message.priority) for message in ward.drain("webhook")]
    assert webhooks == [("P-1", "stat"), ("P-2", "stat"), ("P-5", "not_assessed")]


def test_a_result_that_the_pacs_may_already_have_is_replaced_under_new_uids(released):
    engine = sa.create_engine(released.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "UPDATE deliveries SET last_error = 'The PACS gave no answer: ReadTimeout.' WHERE id = 1"
        )
    engine.dispose()

    sent = Ward(released).drain("report", "overlay", "rejection")[2:]
    old = EXPECTED["uids"]["2.25.1.1"]["report"]
    assert [message.kind for message in sent] == ["report", "overlay", "rejection"]
    assert all(message.replaced_uid("report") == old != message.uid("report") for message in sent)


def test_a_prior_by_its_date_alone_becomes_current(ward):
    assert ward.names()[-2:] == ["Wrong^Clock", "Delivered^Urgent"]
    ward.repository.review_priors()

    assert "Wrong^Clock" in ward.names()[:3]
    assert ward.names()[-1] == "Delivered^Urgent"


@pytest.mark.parametrize("event", ["renamed", "moved", "rejected"])
def test_a_result_that_was_delivered_before_the_upgrade_can_be_withdrawn(ward, event):
    film = header("Delivered^Urgent", **DELIVERED)
    assert ward.repository.apply(InstanceReceived(film, outcome("urgent"))) == []
    reference = FilmReference.model_validate(film, from_attributes=True)
    events = {
        "renamed": InstanceReceived(header("Real^Name", **DELIVERED), outcome("urgent")),
        "moved": InstanceReceived(header("Bob", **DELIVERED | {"patient_id": "B"}), outcome("urgent")),
        "rejected": InstancesRejected(film, ("2.25.3.1",), "Rejected for Quality Reasons", (reference,)),
    }
    ward.outbox.hurry()
    ward.drain(*KINDS)
    ward.repository.apply(events[event])

    (note,) = ward.drain("rejection")
    assert {role: note.replaced_uid(role) for role in ("report", "overlay")} == EXPECTED["uids"]["2.25.3.1"]
    assert note.replaces.header.patient.name == "Delivered^Urgent"


def test_an_order_raises_a_study_from_before_the_upgrade(ward):
    ward.repository.apply(OrderChanged((PatientId(id="P-3"),), "A-3", now(), "STAT"))

    assert "Delivered^Urgent" in ward.names()[:3]
    ward.outbox.hurry()
    report = ward.drain("report")[-1]
    assert parse(render(report, None, name_diseases=False)).SeriesDescription.endswith("STAT")
