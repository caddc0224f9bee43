import itertools
from datetime import date, timedelta

from cxr_triage.worklist.listing import Filters
from cxr_triage.worklist.tables import films

LAST_YEAR = date.today() - timedelta(days=365)


def test_studies_are_listed_by_priority_then_by_waiting_time(ward):
    for name in (
        "routine 1",
        "urgent 1",
        "lateral 1",
        "stat 1",
        "unreadable 1",
        "routine 2",
        "stat 2",
        "urgent 2",
    ):
        ward.admit(name, name.split()[0])

    assert ward.names() == [
        *("stat 1", "stat 2", "urgent 1", "urgent 2", "lateral 1", "unreadable 1", "routine 1", "routine 2")
    ]
    assert ward.listing.unread() == {"stat": 2, "urgent": 2, "not_assessed": 2, "routine": 2}


def test_a_study_has_the_priority_of_its_most_urgent_frontal_film_in_any_order(ward):
    cases = {
        ("routine", "stat", "lateral"): ("stat", None),
        ("routine", "lateral"): ("routine", None),
        ("routine", "unreadable", "lateral"): ("not_assessed", "truncated_file"),
        ("urgent", "unreadable"): ("urgent", None),
        ("lateral",): ("not_assessed", "lateral_view"),
    }
    for kinds, expected in cases.items():
        for order in itertools.permutations(kinds):
            study = ward.admit(str(order), *order)
            assert (study.priority, study.cause) == expected, order


def test_the_priority_of_the_order_is_never_lowered(ward):
    ward.admit("ordered stat", "lateral", requested="STAT")
    ordered = ward.admit("ordered stat", "routine", requested="HIGH")

    assert (ordered.priority, ordered.reason) == ("stat", "Ordered as STAT. It is routine.")
    assert ward.admit("ordered high", "routine", requested="HIGH").priority == "urgent"
    assert ward.admit("sicker than ordered", "stat", requested="HIGH").priority == "stat"


def test_an_overdue_study_takes_its_turn_among_the_urgent_but_never_before_a_stat_one(ward):
    ward.age(ward.admit("overdue routine", "routine"), days=3)
    ward.age(ward.admit("older urgent", "urgent"), days=4)
    ward.age(ward.admit("overdue lateral", "lateral"), hours=13)
    ward.age(ward.admit("routine", "routine"), hours=11)
    ward.age(ward.admit("prior", "routine", taken_on=LAST_YEAR), days=5)
    ward.admit("urgent", "urgent")
    ward.admit("stat", "stat")
    ward.store.promote_overdue()

    overdue = ward.admit("overdue routine", "lateral")
    assert (overdue.priority, overdue.overdue) == ("routine", True)
    assert ward.names() == [
        "stat",
        "older urgent",
        "overdue routine",
        "overdue lateral",
        "urgent",
        "routine",
        "prior",
    ]


def test_priors_keep_their_priority_and_come_last(ward):
    ward.admit("prior", "stat", taken_on=LAST_YEAR, requested="STAT")
    prior = ward.admit("prior", "lateral", taken_on=date.today())
    ward.admit("yesterday", "routine", taken_on=date.today() - timedelta(days=1))
    ward.admit("undated", "routine")

    assert (prior.priority, prior.prior) == ("stat", True)
    assert ward.names() == ["yesterday", "undated", "prior"]
    assert (ward.names(prior=True), ward.listing.unread()["stat"]) == (["prior"], 0)


def test_a_new_film_reopens_a_read_study_unless_it_is_routine_or_lateral(ward):
    for first, second, reopened in [
        ("routine", "stat", True),
        ("routine", "unreadable", True),
        ("stat", "urgent", True),
        ("urgent", "routine", False),
        ("urgent", "lateral", False),
    ]:
        study = ward.admit(f"{first}, {second}", first)
        assert ward.store.mark_read(study.id, by="ann", agrees=True)
        after = ward.admit(study.patient_name, second)
        assert (after.read_at is None, after.agrees is None) == (reopened, reopened), study.patient_name
        assert (after.waiting_since > study.waiting_since) == reopened


def test_a_study_cannot_be_marked_read_past_a_film_that_the_reader_has_not_seen(ward):
    seen = ward.admit("a", "routine")
    current = ward.admit("a", "stat")

    assert not ward.store.mark_read(seen.id, by="ann", agrees=True, revision=seen.revision)
    assert ward.store.mark_read(seen.id, by="ann", agrees=False, revision=current.revision)
    assert (ward.names(), ward.names(status="read")) == ([], ["a"])


def test_a_film_sent_again_changes_nothing_unless_it_tells_more(ward):
    def again(kind):
        return ward.admit("a", kind, sop_instance_uid="1.2")

    assert again("unreadable").priority == "not_assessed"
    assert again("routine").priority == "routine"
    ward.store.mark_read(again("routine").id, by="ann", agrees=None)
    read = again("routine")
    assert read.read_at
    assert again("unreadable") == read
    assert (again("stat").priority, again("routine").priority, ward.names()) == ("stat", "stat", ["a"])
    assert ward.count(films) == 1


def test_one_study_uid_with_two_patient_ids_gives_two_flagged_studies(ward):
    ward.admit("Ann", "routine", study_uid="1.2", patient_id="A")
    ward.admit("Bob", "stat", study_uid="1.2", patient_id="B")
    ward.admit("Cem", "urgent")

    studies, _ = ward.listing.page(Filters())
    assert [(s.patient_name, s.priority, s.patient_conflict) for s in studies] == [
        ("Bob", "stat", True),
        ("Cem", "urgent", False),
        ("Ann", "routine", True),
    ]


def test_filters_and_paging(ward):
    ward.admit("Müller^Jörg", "stat", patient_id="P_1", accession_number="A-77")
    ward.admit("O'Neil^100%", "urgent", patient_id="PX1")
    ward.admit("山田^太郎", "routine")

    assert (
        ward.names(search="JORG, müller")
        == ward.names(search="a-77")
        == ward.names(search="p_1")
        == ["Müller^Jörg"]
    )
    assert ward.names(search="%") == ward.names(search="o'neil") == ["O'Neil^100%"]
    assert ward.names(search="山田") == ward.names(study_uid="山田^太郎") == ["山田^太郎"]
    assert ward.names(priority=["routine", "stat"]) == ["Müller^Jörg", "山田^太郎"]
    assert ward.names(status="all", limit=1) == ["山田^太郎"]
    assert ward.names(limit=1, offset=1) == ["O'Neil^100%"]
    assert [ward.listing.page(Filters(limit=2, offset=offset))[1] for offset in (0, 2, 9)] == [3, 3, 3]
