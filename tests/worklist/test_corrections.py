"""An instance that comes again, changed or not, and rejection notes."""

import hashlib

import pytest

from cxr_triage.worklist.events import InstanceReceived
from cxr_triage.worklist.outcome import Outcome
from cxr_triage.worklist.tables import deliveries, studies
from tests.worklist.ward import HL7, OVERLAY, REJECTION, REPORT, Ward, header, outcome

KINDS = ("report", "overlay", "rejection", "hl7")
FILM = {"study_uid": "1.2", "sop_instance_uid": "1.2.3", "patient_id": "A", "accession_number": "A-1"}
REPLACED = [(kind, "replacement") for kind in KINDS]


@pytest.fixture
def ward(tmp_path):
    return Ward(data_dir=tmp_path, subscriptions=[REPORT, OVERLAY, REJECTION, HL7])


@pytest.fixture
def first(ward):
    """The delivered report of a stat film of Ann's."""
    ward.admit("Ann", "stat", picture=b"first", **FILM)
    return ward.drain(*KINDS)[0]


def actions(messages):
    return [(message.kind, message.action) for message in messages]


def story(ward, study_id):
    return " ".join(entry.text for entry in ward.repository.history(study_id))


def test_an_exact_repeat_changes_nothing_and_sends_nothing(ward, first):
    ward.read(first.study)
    rounded = outcome("stat", urgency=0.501)
    fault = Outcome(reason="It failed.", cause="internal_error", digest="stat")

    for again in (outcome("stat"), rounded, fault):
        assert ward.repository.apply(InstanceReceived(header("Ann", station="relay", **FILM), again)) == []
    assert ward.count(deliveries) == 0


def test_the_real_name_replaces_the_result_and_is_what_a_search_finds(ward, first):
    ward.admit("Ann", "routine", **FILM | {"sop_instance_uid": "1.2.4"})
    ward.drain(*KINDS)
    study = ward.admit("Real^Name", "stat", **FILM)
    sent = ward.drain(*KINDS)

    assert (study.id, ward.names()) == (first.study.id, ["Real^Name"])
    assert ward.scalar(studies.select().with_only_columns(studies.c.search_text)).count("real name") == 1
    assert {(message.action, message.header.patient.name) for message in sent} == {
        ("replacement", "Real^Name")
    }
    assert sent[0].replaced_uid("report") == first.uid("report") != sent[0].uid("report")
    assert "name changed from Ann to Real^Name" in story(ward, study.id)
    assert ward.admit("Ann", "routine", **FILM | {"sop_instance_uid": "1.2.5"}).patient.name == "Real^Name"


def test_a_result_under_the_wrong_accession_number_is_withdrawn_from_the_ris(ward, first):
    study = ward.admit("Ann", "stat", **FILM | {"accession_number": "A-2"})
    sent = ward.drain(*KINDS)

    assert study.accession_number == "A-2"
    assert actions(sent) == [*REPLACED[:3], ("hl7", "withdrawal"), ("hl7", "new")]
    assert [message.header.accession_number for message in sent[3:]] == ["A-1", "A-2"]


@pytest.mark.parametrize("study_uid", ["1.2", "9.9"])
def test_a_film_that_moves_to_another_patient_is_withdrawn_under_the_wrong_one(ward, first, study_uid):
    ward.read(first.study)
    study = ward.admit("Bob", "stat", **FILM | {"patient_id": "B", "study_uid": study_uid})
    sent = ward.drain(*KINDS)

    assert (ward.names(), study.patient_conflict) == (["Bob"], False)
    assert study.waiting_since == first.study.waiting_since
    assert [(message.kind, message.action, message.header.patient.id) for message in sent] == [
        *[(kind, "withdrawal", "A") for kind in ("report", "rejection", "hl7")],
        *[(kind, "new", "B") for kind in ("report", "overlay", "hl7")],
    ]
    assert sent[0].replaced_uid("report") == first.uid("report")
    assert "moved to another study. It was stat" in story(ward, first.study.id)


def test_the_wrong_patient_keeps_only_their_own_films_and_order(ward):
    ward.admit("Ann", "routine", study_uid="1.2", patient_id="A")
    ann = ward.admit("Ann", "stat", requested_priority="STAT", **FILM)
    ward.admit("Bob", "stat", requested_priority="STAT", **FILM | {"patient_id": "B"})

    ann = ward.reload(ann)
    assert (ann.triage.priority, ann.patient_conflict) == ("routine", True)


def test_two_patients_whose_films_share_only_an_instance_uid_are_both_kept(ward, first):
    ward.admit("Bob", "routine", sop_instance_uid="1.2.3", series_uid="7.7", patient_id="B")

    assert ward.names() == ["Ann", "Bob"]


def test_other_pixels_replace_the_result_even_if_they_cannot_be_read(ward):
    study = ward.read(ward.admit("Ann", "routine", picture=b"first", **FILM))
    ward.drain(*KINDS)
    study = ward.admit("Ann", "unreadable", **FILM)
    sent = ward.drain(*KINDS)

    assert (study.triage.priority, study.reading) == ("not_assessed", None)
    assert actions(sent) == [REPLACED[0], *REPLACED[2:]]
    assert {(message.priority, message.cause) for message in sent} == {("not_assessed", "truncated_file")}
    assert ward.repository.pictures(study.id, ["1.2.3"]) == {"1.2.3": (None, {})}
    assert "It was routine, by made-up 7" in story(ward, study.id)


def test_after_a_roll_back_the_older_model_s_result_wins_under_uids_of_its_own(ward, first):
    ward.read(first.study)
    sent = [first]
    for version, priority in [("6", "routine"), ("7", "stat")]:
        model = {"name": "made-up", "version": version}
        study = ward.admit("Ann", outcome(priority, digest="stat", model=model), **FILM)
        sent.append(ward.drain(*KINDS)[0])
        assert (study.triage.priority, study.reading is None) == (priority, priority == "stat")

    assert [message.priority for message in sent] == ["stat", "routine", "stat"]
    assert len({message.uid("report") for message in sent}) == 3


def test_an_order_that_a_header_raises_reaches_every_destination_with_the_picture(ward):
    ward.admit("Ann", "routine", picture=b"first", **FILM)
    ward.drain(*KINDS)
    ward.admit("Ann", "routine", requested_priority="STAT", **FILM)

    sent = ward.drain("report", "rejection", "hl7")
    assert [message.priority for message in sent] == ["stat"] * 3
    with ward.outbox.claim(["overlay"]) as claim:
        assert (claim.message.priority, claim.picture) == ("stat", b"first")


def test_a_rejected_film_is_withdrawn_and_stays_out_unless_it_is_corrected(ward, first):
    ward.reject("Ann", "1.2.3", **FILM)
    sent = ward.drain(*KINDS)

    assert actions(sent) == [(kind, "withdrawal") for kind in ("report", "rejection", "hl7")]
    assert "Patient Safety" in sent[0].reason
    assert "withdrawn (Rejected for Patient Safety Reasons). It was stat" in story(ward, first.study.id)
    ward.admit("Ann", "stat", **FILM)
    assert (ward.names(), ward.count(deliveries)) == ([], 0)
    ward.admit("Ann", "stat", **FILM | {"accession_number": "A-2"})
    assert ward.names() == ["Ann"]


def test_a_damaged_film_that_was_rejected_counts_when_it_comes_whole(ward):
    ward.admit("Ann", "unreadable", **FILM)
    ward.reject("Ann", "1.2.3", **FILM)
    ward.admit("Ann", "unreadable", **FILM)
    assert ward.names() == []

    assert ward.admit("Ann", "stat", **FILM).triage.priority == "stat"


def test_a_rejection_note_may_come_before_its_film_or_after_the_correction(ward):
    ward.reject("Ann", "1.2.3", **FILM)
    ward.admit("Ann", "stat", **FILM)
    assert ward.names() == []

    ward.admit("Cem", "stat", study_uid="5", sop_instance_uid="5.1", patient_id="C")
    ward.admit("Bob", "stat", study_uid="5", sop_instance_uid="5.1", patient_id="B")
    ward.reject("Cem", "5.1", study_uid="5", patient_id="C")
    assert ward.names() == ["Bob"]


def test_the_film_that_replaces_a_rejected_one_is_unread_even_if_routine(ward, first):
    ward.read(first.study)
    ward.reject("Ann", "1.2.3", **FILM)
    ward.admit("Ann", "routine", **FILM | {"sop_instance_uid": "1.2.4"})

    assert ward.names() == ["Ann"]


@pytest.mark.parametrize(
    ("ann", "bob"),
    [
        ({"patient_id": "A"}, {"patient_id": "B"}),
        ({}, {}),
        ({"patient_id": "A", "issuer": "north"}, {"patient_id": "A", "issuer": "south"}),
        ({"patient_id": "A", "issuer": "north"}, {"patient_id": "A"}),
    ],
)
def test_two_people_under_one_study_uid_are_listed_apart_and_flagged(ward, ann, bob):
    one = ward.admit("Ann", "routine", study_uid="1.2", **ann)
    other = ward.admit("Bob", "stat", study_uid="1.2", **bob)
    ward.admit("ANN^", "lateral", study_uid="1.2", **ann)

    assert ward.names() == ["Bob", "ANN^"]
    assert (ward.reload(one).patient_conflict, other.patient_conflict) == (True, True)
    assert one.id == hashlib.sha256(f"1.2\n{one.patient.id}".encode()).hexdigest()[:32]


def test_a_film_that_is_not_assessed_sends_a_result_that_says_so(ward):
    ward.admit("Ann", "unreadable")

    sent = ward.drain(*KINDS)
    assert actions(sent) == [("report", "new"), ("hl7", "new")]
    assert {(message.priority, message.reason) for message in sent} == {("not_assessed", "It is cut short.")}


def test_a_lateral_gets_a_result_only_if_no_frontal_film_follows_it(ward):
    ward.admit("both", "lateral", "raw", "routine")
    assert [(message.action, message.priority) for message in ward.drain(*KINDS)] == [("new", "routine")] * 3
    assert ward.count(deliveries) == 0

    ward.wait(seconds=-6)
    ward.admit("alone", "lateral")
    ward.admit("no radiograph", "dose report")
    ward.wait(seconds=6)
    assert [(message.kind, message.cause) for message in ward.drain(*KINDS)] == [
        *[("report", "lateral_view"), ("hl7", "lateral_view"), ("hl7", "no_pixel_data")]
    ]
    ward.admit("alone", "stat")
    assert sorted(actions(ward.drain("report", "hl7"))) == [
        *[("hl7", "replacement"), ("report", "new"), ("report", "withdrawal")]
    ]


def test_what_was_never_sent_is_not_withdrawn_after_going_live(ward, tmp_path):
    Ward(data_dir=tmp_path).admit("Ann", "stat", **FILM)
    ward.admit("Bob", "stat", **FILM | {"patient_id": "B"})

    assert {(message.action, message.header.patient.id) for message in ward.drain(*KINDS)} == {("new", "B")}
