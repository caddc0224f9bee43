"""The order in which messages leave, and replicas that share one database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cxr_triage.worklist.outbox import Backlog
from cxr_triage.worklist.tables import deliveries, films, studies
from tests.worklist.ward import HL7, OVERLAY, REJECTION, REPORT, WEBHOOK, Ward

PACS = ("report", "overlay", "rejection")


@pytest.fixture
def ward(database_url):
    ward = Ward(database_url, subscriptions=[REPORT, OVERLAY, REJECTION, HL7, WEBHOOK])
    yield ward
    ward.engine.dispose()


def fail(ward, *kinds, retry_in=600, refused=False):
    with ward.outbox.claim(kinds) as claim:
        claim.failed("No.", retry_in=retry_in, refused=refused)


def names(messages):
    return [message.header.patient.name for message in messages]


def test_after_an_outage_the_most_urgent_result_leaves_first_however_often_it_failed(ward):
    for kind in ("routine", "stat", "urgent"):
        ward.admit(kind, kind)
    for _ in range(3):
        fail(ward, "report", retry_in=0)

    assert ward.outbox.backlog() == Backlog(total=12, failing=1)
    assert [(first.attempts, first.last_error) for first in ward.outbox.waiting(limit=1)] == [(3, "No.")]
    assert names(ward.drain("report")) == ["stat", "urgent", "routine"]


def test_a_message_that_fails_holds_up_no_other_study_s(ward):
    ward.admit("stat", "stat")
    ward.admit("routine", "routine")
    fail(ward, "report")

    assert names(ward.drain("report")) == ["routine"]
    ward.outbox.hurry()
    assert names(ward.drain("report")) == ["stat"]


def test_a_study_s_messages_leave_in_order_and_as_soon_as_the_most_urgent_of_them(ward):
    ward.admit("a", "routine")
    fail(ward, "hl7")
    ward.admit("b", "urgent")
    ward.admit("a", "stat")
    fail(ward, "hl7")
    assert names(ward.drain("hl7")) == ["b"]

    ward.admit("c", "urgent")
    ward.outbox.hurry(["hl7"])
    assert [message.priority for message in ward.drain("hl7")] == ["routine", "stat", "urgent"]
    assert [message.priority for message in ward.drain("webhook")] == ["stat", "urgent", "urgent"]


def test_an_object_that_is_refused_does_not_hold_up_the_study_s_other_films(ward):
    ward.admit("a", "routine", "stat")
    ward.outbox.abandon(ward.outbox.waiting(limit=1)[0].id)
    fail(ward, *PACS, refused=True)

    assert [(message.kind, message.priority) for message in ward.drain(*PACS)] == [
        ("report", "stat"),
        ("overlay", "stat"),
    ]


def test_a_correction_takes_the_place_of_a_message_that_was_refused(ward):
    film = {"study_uid": "1.2", "sop_instance_uid": "1", "patient_id": "A"}
    ward.admit("Refused", "stat", **film)
    fail(ward, "hl7", refused=True)
    ward.admit("Taken", "stat", **film)
    fail(ward, "hl7", refused=True)
    (taken,) = ward.drain("hl7")
    assert (taken.action, taken.replaces, taken.header.patient.name) == ("new", None, "Taken")

    ward.admit("Refused too", "stat", **film)
    ward.admit("Bob", "stat", **film | {"patient_id": "B"})
    fail(ward, "hl7", refused=True)
    withdrawal, moved = ward.drain("hl7")
    assert (withdrawal.action, withdrawal.replaces.uid_seed) == ("withdrawal", taken.uid_seed)
    assert names([withdrawal, moved]) == ["Taken", "Bob"]


def test_the_bytes_that_were_kept_outlive_a_crash(ward):
    def keep_and_crash():
        with ward.outbox.claim(["report"]) as claim:
            claim.keep(b"rendered")
            raise ConnectionError

    ward.admit("a", "stat")
    with pytest.raises(ConnectionError):
        keep_and_crash()

    assert (
        ward.scalar(deliveries.select().with_only_columns(deliveries.c.rendered).filter_by(kind="report"))
        == b"rendered"
    )


def test_a_film_is_kept_with_its_messages_or_not_at_all(database_url):
    ward = Ward(database_url, subscriptions=[REPORT], observers=[lambda *_: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        ward.admit("a", "stat")

    assert ward.count(studies) == ward.count(films) == ward.count(deliveries) == 0


def test_replicas_that_start_together_and_get_the_same_films_keep_one_of_each(database_url):
    def replica(kinds):
        ward = Ward(database_url, subscriptions=[REPORT])
        for name in "abcde":
            for kind in kinds:
                ward.admit(name, kind, sop_instance_uid=name + kind)
        return ward

    kinds = ["routine", "stat", "urgent"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(replica, [kinds, kinds[::-1]])

    assert sorted(first.names()) == list("abcde")
    assert second.count(films) == second.count(deliveries) == 15


def test_replicas_that_move_the_same_films_opposite_ways_leave_each_under_one_patient(database_url):
    def replica(patients):
        ward = Ward(database_url, subscriptions=[REPORT])
        for patient in patients * 3:
            for uid in "12":
                ward.admit(patient, "stat", sop_instance_uid=uid, patient_id=patient)
        return ward

    with ThreadPoolExecutor(2) as pool:
        ward, _ = pool.map(replica, ["AB", "BA"])

    actions = [message.action for message in ward.drain("report")]
    assert ward.count(films) == actions.count("new") - actions.count("withdrawal") == 2


def test_a_message_that_one_replica_holds_is_left_alone_until_that_replica_fails(postgres_url):
    first = Ward(postgres_url, subscriptions=[WEBHOOK])
    second = Ward(postgres_url, subscriptions=[WEBHOOK])
    first.admit("a", "urgent")
    first.admit("b", "routine")

    def hold_and_fail():
        with first.outbox.claim(["webhook"]):
            second.outbox.hurry()
            second.admit("a", "stat")
            assert names(second.drain("webhook")) == ["b"]
            raise ConnectionError

    with pytest.raises(ConnectionError):
        hold_and_fail()
    assert sorted(message.study.revision for message in second.drain("webhook")) == [1, 2]
