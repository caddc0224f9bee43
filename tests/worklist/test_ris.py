"""Orders, final reports, and corrections and merges of patients."""

from datetime import UTC, date, timedelta, timezone

import pytest

from cxr_triage.worklist.events import OrderChanged, PatientUpdated, ReportFinalized
from cxr_triage.worklist.header import PatientId
from cxr_triage.worklist.tables import merges, now, orders
from tests.worklist.ward import HL7, REPORT, Ward

ANN = (PatientId(id="A", issuer="north"),)
BOB = (PatientId(id="B", issuer="north"),)
FILM = {"patient_id": "A", "accession_number": "A-1"}


@pytest.fixture
def ward(database_url):
    ward = Ward(database_url, subscriptions=[REPORT, HL7])
    yield ward
    ward.engine.dispose()


def order(priority=None, *, at=None, **more):
    return OrderChanged(ANN, "A-1", at or now(), priority, **more)


def test_an_order_sets_the_priority_before_or_after_its_films_and_every_destination_hears(ward):
    study = ward.admit("after", "routine", **FILM)
    ward.drain("report", "hl7")
    ward.repository.apply(order("STAT", filler_number="F-1"))

    sent = ward.drain("report", "hl7")
    assert [(message.action, message.priority) for message in sent] == [("replacement", "stat")] * 2
    assert sent[1].study.order.filler_number == "F-1"
    assert ward.reload(study).triage.reason == "Ordered as STAT. It is routine."
    assert ward.admit("before", "routine", **FILM).triage.priority == "stat"
    for other in ({"patient_id": "B"}, {"accession_number": "A-2"}, {"issuer": "south"}):
        assert ward.admit(str(other), "routine", **FILM | other).triage.priority == "routine"


def test_an_order_that_is_lowered_or_cancelled_outranks_the_header_but_not_the_film(ward):
    study = ward.admit("a", "routine", requested_priority="STAT", **FILM)
    sick = ward.admit("b", "urgent", **FILM)
    found = []
    late = order("STAT", at=now() - timedelta(hours=1))
    steps = [order("ROUTINE"), order("STAT"), order("HIGH"), order(), order(cancelled=True), late]
    for event in steps:
        ward.repository.apply(event)
        found.append(ward.reload(study).triage.priority)

    assert found == ["stat", "stat", "urgent", "urgent", "routine", "routine"]
    assert ward.reload(sick).triage.priority == "urgent"
    assert ward.repository.apply(steps[4]) == []


def test_a_corrected_accession_number_finds_its_own_order_and_loses_the_other_s_report(ward):
    wrong = FILM | {"accession_number": "A-0", "sop_instance_uid": "1"}
    ward.admit("a", "routine", **wrong)
    ward.repository.apply(order("STAT"), ReportFinalized(ANN, "A-0", now()))
    assert ward.names() == []

    assert ward.admit("a", "routine", **wrong | FILM).triage.priority == "stat"
    assert ward.names() == ["a"]


def test_a_final_report_marks_the_study_read_at_its_own_time(ward):
    study = ward.admit("a", "urgent", **FILM)
    read = ward.read(ward.admit("b", "urgent", **FILM), agrees=False)
    report = ReportFinalized(ANN, "A-1", now() - timedelta(minutes=10), "Roe^Rita")
    ward.repository.apply(report, order("STAT"))

    reading = ward.reload(study).reading
    assert (reading.read_at, reading.reader, reading.final_report) == (report.at, "Roe^Rita", True)
    assert "Marked read, and disagreed" in ward.repository.history(read.id)[1].text
    assert ward.reload(read).reading == read.reading
    ward.admit("a", "stat", **FILM)
    ward.repository.apply(report)
    assert ward.names() == ["a"]


def test_a_report_does_not_cover_a_sick_film_that_it_cannot_have_seen(ward):
    ward.admit("added to", "routine", **FILM)
    ward.wait(hours=1)
    ward.admit("added to", "urgent", **FILM)
    ward.repository.apply(ReportFinalized(ANN, "A-1", now() + timedelta(minutes=30)))
    ward.admit("delayed", "urgent", taken_on=date.today() - timedelta(days=1), **FILM)
    ward.admit("taken since", "urgent", taken_on=date.today() + timedelta(days=2), **FILM)
    ward.admit("stat", "stat", **FILM)

    assert ward.names() == ["stat", "added to", "taken since"]


@pytest.mark.parametrize(
    "before", [{"kind": "routine"}, {"patient_id": "B"}, {"accession_number": "A-0"}], ids=str
)
@pytest.mark.parametrize("report_comes_first", [False, True])
def test_a_report_does_not_cover_a_film_that_was_corrected_since(tmp_path, before, report_comes_first):
    ward = Ward(data_dir=tmp_path)
    film = FILM | {"sop_instance_uid": "1"}
    wrong = {"kind": "urgent"} | film | before
    ward.admit("a", wrong.pop("kind"), **wrong)
    report = ReportFinalized(ANN, "A-1", now() + timedelta(minutes=30))
    ward.wait(hours=1)
    if report_comes_first:
        ward.repository.apply(report)
    ward.admit("a", "urgent", **film)
    ward.repository.apply(report)
    assert ward.names() == ["a"]

    ward.repository.apply(ReportFinalized(ANN, "A-1", ward.now()))
    assert ward.names() == []


@pytest.mark.parametrize("hours", [-5, 9])
def test_a_report_in_a_misread_zone_covers_its_own_films_and_no_later_one(tmp_path, hours):
    ward = Ward(data_dir=tmp_path)

    def hospital_clock():
        return ward.now() + timedelta(hours=hours)

    def take(name, kind):
        taken_at = hospital_clock()
        ward.admit(name, kind, taken_on=taken_at.date(), taken_time=f"{taken_at:%H%M%S}", **FILM)
        ward.wait(minutes=10)

    def deliver(stated_at):
        at = min(stated_at, ward.now())
        ward.repository.apply(ReportFinalized(ANN, "A-1", at, stated_at=stated_at, zone_is_guessed=True))

    for name in ("reported", "added before", "added after"):
        take(name, "urgent")
    signed_at = hospital_clock()
    ward.wait(minutes=10)
    take("added before", "stat")
    deliver(signed_at)
    take("added after", "stat")
    deliver(signed_at)

    assert ward.names() == ["added before", "added after"]


def test_a_withdrawn_report_reopens_only_what_it_marked_and_stays_withdrawn(ward):
    study = ward.admit("reported", "stat", **FILM)
    ward.read(ward.admit("read on the page", "stat", **FILM))
    report = ReportFinalized(ANN, "A-1", now())
    ward.repository.apply(report, ReportFinalized(ANN, "A-1", now(), withdrawn=True), report)

    assert ward.names() == ["reported"]
    assert "withdrawn" in ward.repository.history(study.id)[-1].text
    ward.repository.apply(ReportFinalized(ANN, "A-1", now()))
    assert ward.names() == []


def test_a_film_s_time_is_read_in_the_zone_of_its_report(ward):
    signed_at = (now() - timedelta(hours=1)).astimezone(timezone(timedelta(hours=-8)))
    ward.repository.apply(ReportFinalized(ANN, "A-1", signed_at.astimezone(UTC), stated_at=signed_at))
    for name, minutes in (("before", -20), ("after", 20)):
        taken_at = signed_at + timedelta(minutes=minutes)
        ward.admit(name, "urgent", taken_on=taken_at.date(), taken_time=f"{taken_at:%H%M%S}", **FILM)

    assert ward.names() == ["after"]


def test_a_study_whose_order_awaits_its_report_is_no_prior(ward):
    ward.admit("yesterday", "routine", patient_id="A", taken_on=date.today() - timedelta(days=1))
    study = ward.admit("wrong clock", "urgent", taken_on=date(2000, 1, 1), **FILM)
    ward.repository.apply(order("ROUTINE"))

    assert (bool(study.prior), ward.names()) == (True, ["wrong clock", "yesterday"])


def test_a_film_that_is_rejected_and_sent_again_under_its_real_name_is_listed(ward):
    ward.admit("Trauma^Alpha", "stat", study_uid="1.2", sop_instance_uid="1", **FILM)
    ward.reject("Trauma^Alpha", "1", study_uid="1.2", **FILM)
    ward.admit("Doe^Ann", "stat", study_uid="1.2", sop_instance_uid="1", **FILM)

    assert ward.names() == ["Doe^Ann"]


def test_a_patient_update_replaces_the_results_and_outlasts_the_old_header(ward):
    film = FILM | {"sop_instance_uid": "1", "study_uid": "1.2"}
    study = ward.admit("Trauma^Alpha", "stat", **film)
    ward.drain("report", "hl7")
    ward.repository.apply(PatientUpdated(ANN, now(), name="Doe^Ann", birth_date=date(1970, 1, 1)))

    sent = ward.drain("report", "hl7")
    assert [(message.action, message.header.patient.name) for message in sent] == [
        ("replacement", "Doe^Ann")
    ] * 2
    ward.repository.apply(PatientUpdated(ANN, now() - timedelta(hours=1), name="Older^Message"))
    ward.admit("Trauma^Alpha", "stat", **film)
    assert ward.drain("report", "hl7") == []
    ward.admit("Trauma^Alpha", "routine", birth_date=date(1900, 1, 1), **film | {"sop_instance_uid": "2"})
    assert {message.header.patient.name for message in ward.drain("report", "hl7")} == {"Doe^Ann"}
    assert ward.reload(study).patient.birth_date == date(1970, 1, 1)


def test_another_hospital_s_number_renames_nobody_here(ward):
    ward.admit("Doe^Ann", "stat", **FILM)
    numbers = (PatientId(id="Z", issuer="north"), PatientId(id="A", issuer="elsewhere"))

    assert ward.repository.apply(PatientUpdated(numbers, now(), name="Roe^Zed")) == []
    ward.repository.apply(PatientUpdated(numbers, now(), name="Doe^Anna"))
    assert ward.names() == ["Doe^Anna"]


def test_a_merge_takes_the_studies_the_orders_and_later_films_to_the_survivor(ward):
    film = FILM | {"sop_instance_uid": "1"}
    study = ward.read(ward.admit("Unknown", "urgent", **film), agrees=True)
    ward.drain("report", "hl7")
    ward.repository.apply(OrderChanged(ANN, "A-2", now(), "STAT"))
    ward.repository.apply(PatientUpdated(BOB, now(), name="Roe^Bob", merged_ids=ANN))

    merged = ward.admit("Unknown", "urgent", **film)
    assert (merged.id, merged.patient.id, merged.reading) == (study.id, "B", study.reading)
    assert [message.header.patient.id for message in ward.drain("report", "hl7")] == ["B", "B"]
    late = ward.admit("Unknown", "routine", study_uid="2", patient_id="A", accession_number="A-2")
    assert (late.patient.id, late.patient.name, late.triage.priority) == ("B", "Roe^Bob", "stat")
    ward.repository.apply(ReportFinalized(BOB, "A-2", now()))
    assert ward.names() == []


def test_a_merge_ends_a_conflict_between_its_two_patients(ward):
    ward.admit("Unknown", "stat", picture=b"picture", study_uid="1.2", sop_instance_uid="1", patient_id="A")
    bob = ward.admit("Roe^Bob", "routine", study_uid="1.2", patient_id="B")
    ward.repository.apply(PatientUpdated(BOB, now(), merged_ids=ANN))

    bob = ward.reload(bob)
    assert (ward.names(), bob.triage.priority, bob.patient_conflict) == (["Roe^Bob"], "stat", False)
    assert ward.repository.pictures(bob.id, ["1"])["1"][0] == b"picture"


def test_nothing_lasts_of_patients_who_have_no_film_here(ward):
    ward.repository.apply(PatientUpdated(BOB, now(), name="Roe^Bob", merged_ids=ANN))
    assert ward.count(merges) == 0

    ward.repository.apply(order("STAT"), PatientUpdated(BOB, now(), merged_ids=ANN))
    assert ward.count(merges) == 1
    ward.wait(days=31)
    ward.repository.expire()
    assert ward.count(merges) == ward.count(orders) == 0
