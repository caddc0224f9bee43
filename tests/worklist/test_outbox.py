from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import IntegrityError

from cxr_triage.delivery.outbox import Kind, Parcel
from cxr_triage.worklist.tables import deliveries, films
from tests.worklist.ward import Ward

REPORT, WEBHOOK = Parcel(Kind.REPORT, "{}"), Parcel(Kind.WEBHOOK)


def drain(ward):
    """The patients, in the order of delivery."""
    while True:
        with ward.outbox.claim(list(Kind)) as claim:
            if claim is None:
                return
            claim.delivered()
        yield ward.listing.study(claim.study_id).patient_name


def test_the_most_urgent_result_leaves_first_and_one_that_failed_last(ward):
    for kind in ("routine", "stat", "urgent"):
        ward.admit(kind, kind, parcels=[REPORT])
    with ward.outbox.claim([Kind.REPORT]) as claim:
        claim.failed("No.", retry_in=600)

    assert vars(ward.outbox.backlog()) == {"total": 3, "failing": 1}
    assert ward.outbox.waiting(limit=1)[0].last_error == "No."
    assert list(drain(ward)) == ["urgent", "routine"]
    ward.outbox.hurry()
    assert list(drain(ward)) == ["stat"]


def test_a_film_is_not_kept_without_its_results(ward):
    with pytest.raises(IntegrityError):
        ward.admit("a", "stat", parcels=[Parcel(Kind.REPORT, payload=None)])

    assert (ward.names(), ward.count(films)) == ([], 0)


def test_a_study_has_one_webhook_waiting_however_often_it_changes(ward):
    ward.admit("a", "routine", "urgent", "stat", parcels=[REPORT, WEBHOOK])

    assert sorted(result.kind for result in ward.outbox.waiting(limit=9)) == ["report"] * 3 + ["webhook"]


def test_studies_expire_read_or_not_unless_their_results_are_undelivered(ward):
    ward.age(ward.admit("old", "stat"), days=31)
    ward.age(ward.admit("old and undelivered", "stat", parcels=[REPORT]), days=31)
    ward.age(ward.admit("recent", "stat"), days=29)

    assert ward.store.expire() == 1
    assert ward.names() == ["old and undelivered", "recent"]
    assert list(drain(ward)) == ["old and undelivered"]
    assert ward.store.expire() == 1
    assert (ward.names(), ward.count(films)) == (["recent"], 1)


def test_replicas_that_start_together_and_get_the_same_films_keep_one_of_each(database_url):
    def replica(kinds):
        ward = Ward(database_url)
        for name in "abcde":
            for kind in kinds:
                ward.admit(name, kind, sop_instance_uid=kind, parcels=[REPORT])
        return ward

    kinds = ["routine", "stat", "urgent"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(replica, [kinds, kinds[::-1]])

    assert first.listing.unread()["stat"] == 5
    assert second.count(films) == second.count(deliveries) == 15


def test_a_result_that_one_replica_holds_is_left_alone_until_that_replica_fails(postgres_url):
    first, second = Ward(postgres_url), Ward(postgres_url)
    first.admit("a", "stat", parcels=[WEBHOOK])
    first.admit("b", "routine", parcels=[WEBHOOK])

    def hold_and_fail():
        with first.outbox.claim([Kind.WEBHOOK]):
            second.outbox.hurry()
            second.admit("a", "urgent", parcels=[WEBHOOK])
            assert list(drain(second)) == ["a", "b"]
            raise ConnectionError

    with pytest.raises(ConnectionError):
        hold_and_fail()
    assert list(drain(second)) == ["a"]
