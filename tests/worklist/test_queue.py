"""A study's priority, its place in the queue, its reading and its expiry."""

import itertools
from datetime import date, timedelta

import pytest
import sqlalchemy as sa

from cxr_triage.worklist.audit import AuditAction, AuditTrail, record_transition
from cxr_triage.worklist.events import MarkedRead, MarkedUnread
from cxr_triage.worklist.rules import StudyChangedError, UnknownStudyError
from cxr_triage.worklist.tables import CURRENT, films, history, studies
from tests.worklist.ward import REPORT, Ward, outcome

TODAY = date.today()
LAST_YEAR = TODAY - timedelta(days=365)
CLOCK_RESET = date(2000, 1, 1)


def test_studies_are_listed_by_priority_then_by_waiting_time(ward):
    for name in ("routine 1", "urgent 1", "lateral 1", "stat 1", "unreadable 1", "routine 2", "stat 2"):
        ward.admit(name, name.split()[0])

    assert ward.names() == [
        "stat 1",
        "stat 2",
        "urgent 1",
        "lateral 1",
        "unreadable 1",
        "routine 1",
        "routine 2",
    ]


def test_the_sicker_comes_first_but_passes_nobody_who_has_waited_long(ward):
    ward.admit("doubtful, for five hours", outcome("urgent", urgency=0))
    ward.admit("stat, for five hours", outcome("stat", urgency=0))
    ward.wait(hours=4, minutes=29)
    ward.admit("stat, for 31 minutes", outcome("stat", urgency=0))
    ward.admit("doubtful", outcome("urgent", urgency=0.1))
    ward.wait(minutes=31)
    ward.admit("opacity", outcome("urgent", urgency=1))
    ward.admit("stat", outcome("stat", urgency=0.6))
    ward.admit("stat and worse", outcome("stat", urgency=1))

    assert ward.names() == [
        *("stat, for five hours", "stat, for 31 minutes", "stat and worse", "stat"),
        *("doubtful, for five hours", "opacity", "doubtful"),
    ]


def test_a_study_has_the_priority_of_its_most_urgent_frontal_film_in_any_order(ward):
    cases = {
        ("routine", "stat", "lateral"): ("stat", None),
        ("routine", "lateral"): ("routine", None),
        ("routine", "unreadable", "lateral"): ("not_assessed", "truncated_file"),
        ("urgent", "unreadable"): ("urgent", None),
        ("lateral", "dose report"): ("not_assessed", "lateral_view"),
        ("raw",): ("not_assessed", "for_processing"),
        ("raw", "routine"): ("routine", None),
        ("raw", "lateral"): ("not_assessed", "for_processing"),
        ("raw", "raw", "routine"): ("not_assessed", "for_processing"),
    }
    for kinds, expected in cases.items():
        for order in set(itertools.permutations(kinds)):
            triage = ward.admit(str(order), *order).triage
            assert (triage.priority, triage.cause) == expected, order
    assert ward.admit("both views twice", "raw", "raw", "routine", "lateral").triage.priority == "routine"
    ward.admit("second frontal", "raw", "raw", view_position="AP")
    assert ward.admit("second frontal", "routine", "lateral").triage.priority == "not_assessed"


def test_a_header_raises_the_priority_and_no_other_header_lowers_it(ward):
    ward.admit("ordered stat", "lateral", requested_priority="STAT")
    ordered = ward.admit("ordered stat", "routine", requested_priority="HIGH").triage

    assert (ordered.priority, ordered.reason) == ("stat", "Ordered as STAT. It is routine.")
    assert ward.admit("ordered high", "routine", requested_priority="HIGH").triage.priority == "urgent"
    assert ward.admit("sicker than ordered", "stat", requested_priority="HIGH").triage.priority == "stat"


def test_an_overdue_study_takes_its_turn_among_the_urgent_but_never_before_a_stat_one(ward):
    ward.admit("older urgent", "urgent")
    ward.admit("overdue routine", "routine")
    ward.admit("overdue lateral", "lateral")
    ward.wait(hours=2)
    ward.admit("routine", "routine")
    ward.wait(hours=11)
    ward.admit("urgent", outcome("urgent", urgency=1))
    ward.admit("stat", "stat")
    ward.repository.promote_overdue()

    assert ward.admit("overdue routine", "lateral").triage.priority == "routine"
    assert ward.names() == ["stat", "older urgent", "overdue routine", "overdue lateral", "urgent", "routine"]


def test_an_old_date_alone_demotes_nothing(ward):
    ward.admit("routine", "routine", patient_id="A", taken_on=TODAY)
    ward.admit("wrong clock", "stat", patient_id="B", taken_on=CLOCK_RESET)
    ward.admit("no ID", "urgent", taken_on=LAST_YEAR)
    ward.admit("no ID either", "urgent", taken_on=TODAY)

    assert ward.names() == ["wrong clock", "no ID", "no ID either", "routine"]
    assert ward.scalar(sa.select(sa.func.count()).where(CURRENT)) == 4


@pytest.mark.parametrize(
    ("old", "new", "is_prior"),
    [
        ("urgent", "routine", True),
        ("stat", "stat", False),
        ("stat", "routine", False),
        ("urgent", "dose report", False),
    ],
)
def test_a_newer_study_of_the_patient_makes_a_prior_whichever_comes_first(tmp_path, old, new, is_prior):
    ward = Ward(data_dir=tmp_path)
    early = ward.admit("A, old", old, patient_id="A", taken_on=LAST_YEAR)
    ward.admit("A, new", new, patient_id="A", taken_on=TODAY)
    ward.admit("B, new", new, patient_id="B", taken_on=TODAY)
    late = ward.admit("B, old", old, patient_id="B", taken_on=LAST_YEAR)

    assert [bool(ward.reload(early).prior), bool(late.prior)] == [is_prior, is_prior]
    assert (ward.names()[2:] == ["A, old", "B, old"]) == is_prior


def test_a_study_is_no_prior_once_the_evidence_has_gone_or_if_there_was_none(ward):
    old = ward.admit("old", "urgent", patient_id="A", taken_on=LAST_YEAR, sop_instance_uid="1")
    ward.admit("new", "routine", patient_id="A", taken_on=TODAY, sop_instance_uid="2")
    ward.admit("new", "routine", patient_id="B", taken_on=TODAY, sop_instance_uid="2")
    assert not ward.reload(old).prior

    ward.read(ward.admit("read this morning", "routine", patient_id="C", taken_on=TODAY))
    assert not ward.admit("wrong clock", "urgent", patient_id="C", taken_on=CLOCK_RESET).prior
    assert not ward.admit("yesterday", "urgent", patient_id="B", taken_on=TODAY - timedelta(days=1)).prior
    ward.admit("new", "routine", patient_id="D", issuer="north", taken_on=TODAY)
    assert not ward.admit("namesake", "urgent", patient_id="D", issuer="south", taken_on=LAST_YEAR).prior


def test_a_new_picture_makes_a_prior_current_once_the_newer_study_has_been_read(ward):
    old = {"patient_id": "A", "taken_on": CLOCK_RESET, "sop_instance_uid": "1"}
    ward.admit("old", "routine", **old)
    ward.read(ward.admit("new", "stat", patient_id="A", taken_on=TODAY))

    assert ward.admit("old", "routine", **old).prior
    assert not ward.admit("old", "urgent", **old).prior


def test_an_operator_may_ask_for_priors_by_date_and_take_that_back(database_url):
    ward = Ward(database_url, prior_after_days=3)
    ward.admit("routine", "routine", taken_on=TODAY - timedelta(days=2))
    ward.admit("old", "stat", taken_on=LAST_YEAR)
    assert ward.admit("resent", "stat", taken_on=CLOCK_RESET, sop_instance_uid="1").prior
    assert not ward.admit("resent", "stat", taken_on=TODAY, sop_instance_uid="1").prior
    assert (ward.repository.review_priors(), ward.names()) == (0, ["resent", "routine", "old"])

    restarted = Ward(database_url).repository
    assert (restarted.review_priors(), restarted.review_priors()) == (1, 0)
    assert ward.names() == ["old", "resent", "routine"]


def test_a_new_film_reopens_a_read_study_unless_it_is_routine_or_excluded(ward):
    for first, second, reopened in [
        ("routine", "stat", True),
        ("routine", "unreadable", True),
        ("stat", "urgent", True),
        ("urgent", "routine", False),
        ("urgent", "lateral", False),
        ("routine", "raw", False),
    ]:
        name = f"{first}, {second}"
        study = ward.read(ward.admit(name, first), agrees=True)
        after = ward.admit(name, second)
        assert (after.reading is None, after.waiting_since > study.waiting_since) == (reopened, reopened), (
            name
        )


def test_a_mark_needs_the_revision_that_the_reader_saw(ward):
    seen = ward.admit("a", "routine")
    current = ward.admit("a", "stat")
    with pytest.raises(StudyChangedError, match="has changed"):
        ward.read(seen, revision=seen.revision)

    read = ward.read(current, agrees=False, revision=current.revision, findings={"effusion": True})
    assert (ward.names(), ward.reload(read).reading.findings) == ([], {"effusion": True})
    (undone,) = ward.repository.apply(MarkedUnread(read.id, "ann", read.revision))
    assert [seen.revision, current.revision, read.revision, undone.after.revision] == [1, 2, 3, 4]
    assert (ward.names(), undone.after.waiting_since) == (["a"], seen.waiting_since)
    with pytest.raises(UnknownStudyError):
        ward.repository.apply(MarkedRead("0" * 32, "ann"))


def test_nobody_erases_another_reader_s_opinion_unknowingly(ward):
    study = ward.admit("a", "stat")
    first = ward.read(study, "ann", agrees=False, revision=study.revision)
    for mark in (
        MarkedRead(study.id, "bob", agrees=True, revision=study.revision),
        MarkedRead(study.id, "bob", agrees=True),
        MarkedUnread(study.id, "bob"),
    ):
        with pytest.raises(StudyChangedError, match="Another reader"):
            ward.repository.apply(mark)

    ward.read(study, "bob", agrees=True, revision=first.revision)
    with pytest.raises(StudyChangedError):
        ward.repository.apply(MarkedUnread(study.id, "ann", first.revision))
    assert [(entry.actor, entry.text) for entry in ward.repository.history(study.id)[1:]] == [
        ("ann", "Marked read, and disagreed with the result."),
        ("bob", "Marked read, and agreed with the result."),
    ]


def test_only_what_is_read_routine_or_withdrawn_expires_and_each_expiry_is_audited(database_url):
    ward = Ward(database_url, observers=[record_transition])
    for kind in ("stat", "urgent", "unreadable"):
        ward.admit(kind, kind)
    gone = [ward.admit("routine", "routine"), ward.read(ward.admit("read", "stat"))]
    gone.append(ward.admit("rejected", "stat", sop_instance_uid="1"))
    ward.reject("rejected", "1")
    late = ward.admit("read late", "stat")
    Ward(database_url, subscriptions=[REPORT]).admit("undelivered", "routine")
    ward.wait(days=2)
    ward.admit("recent", "routine")
    ward.wait(days=29)
    ward.read(late)

    assert ward.repository.expire() == 3
    assert ward.names() == ["stat", "urgent", "unreadable", "undelivered", "recent"]
    audited = AuditTrail(ward.engine).entries(limit=9, action=AuditAction.EXPIRE)
    assert sorted(entry.studies for entry in audited) == sorted([study.id] for study in gone)

    ward.drain("report")
    ward.wait(days=2)
    assert ward.repository.expire() == 3
    assert ward.count(studies) == ward.count(films) == ward.count(history) == 3
