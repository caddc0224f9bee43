"""Whatever the order of films, repeats, corrections, orders and readings, no sick patient is hidden."""

from datetime import date

import sqlalchemy as sa
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.events import (
    InstanceReceived,
    MarkedRead,
    MarkedUnread,
    OrderChanged,
    PatientUpdated,
    ReportFinalized,
)
from cxr_triage.worklist.header import PatientId
from cxr_triage.worklist.listing import Listing
from cxr_triage.worklist.tables import LISTED, metadata, studies
from tests.worklist.ward import HL7, REPORT, Ward, header, outcome

FILMS = st.sampled_from("1234")
PATIENTS = st.sampled_from("AB")
STUDY_UIDS = st.sampled_from(["1.1", "1.2"])
KINDS = st.sampled_from(["stat", "urgent", "routine", "unreadable", "lateral"])


class Hospital(RuleBasedStateMachine):
    """Keeps its own plain account of where each film is, and replays the messages as a destination would."""

    def __init__(self, ward):
        super().__init__()
        self.ward = ward
        with ward.engine.begin() as connection:
            for table in reversed(metadata.sorted_tables):
                connection.execute(table.delete())
        self.films = {}  # The place, kind and event of each film's newest version.
        self.rejected = set()
        self.unseen = set()  # The stat films that have come since their study was last read.
        self.told = {}  # What the destinations hold, by kind, study and film.
        self.message_ids = set()
        self.reports = []  # Each final report, and the films that were there when it was signed.

    def listed(self):
        with self.ward.engine.connect() as connection:
            return {
                (row.study_uid, row.patient_id): row
                for row in connection.execute(studies.select().where(LISTED))
            }

    def kinds_in(self, place):
        return [kind for where, kind, _ in self.films.values() if where == place]

    @rule(
        uid=FILMS,
        study_uid=STUDY_UIDS,
        patient=PATIENTS,
        kind=KINDS,
        name=st.sampled_from("xy"),
        is_old=st.booleans(),
    )
    def send(self, uid, study_uid, patient, kind, name, is_old):
        place = (study_uid, patient)
        if (uid, place) in self.rejected:
            return
        taken_on = date(2000, 1, 1) if is_old else date.today()
        facts = {
            "study_uid": study_uid,
            "patient_id": patient,
            "accession_number": study_uid,
            "taken_on": taken_on,
        }
        event = InstanceReceived(header(patient + name, sop_instance_uid=uid, **facts), outcome(kind))
        self.ward.repository.apply(event)
        if self.films.get(uid, ())[:2] != (place, kind):
            self.unseen = self.unseen | {uid} if kind == "stat" else self.unseen - {uid}
            for _, seen in self.reports:
                seen.discard(uid)
        self.films[uid] = (place, kind, event)

    @precondition(lambda self: self.films)
    @rule(data=st.data())
    def repeat(self, data):
        _, _, event = self.films[data.draw(st.sampled_from(sorted(self.films)))]
        assert self.ward.repository.apply(event) == []

    @precondition(lambda self: self.films)
    @rule(data=st.data())
    def reject(self, data):
        uid = data.draw(st.sampled_from(sorted(self.films)))
        place, _, event = self.films.pop(uid)
        self.ward.reject(event.header.patient.name, uid, study_uid=place[0], patient_id=place[1])
        self.rejected.add((uid, place))
        self.unseen.discard(uid)

    @precondition(lambda self: self.films)
    @rule(data=st.data(), is_read=st.booleans())
    def mark(self, data, is_read):
        place, row = data.draw(st.sampled_from(sorted(self.listed().items())))
        mark = MarkedRead if is_read else MarkedUnread
        self.ward.repository.apply(mark(row.id, "ann", revision=row.revision))
        if is_read:
            self.unseen = {uid for uid in self.unseen if self.films[uid][0] != place}

    @rule(study_uid=STUDY_UIDS, patient=PATIENTS, priority=st.sampled_from(["STAT", "HIGH", "ROUTINE"]))
    def order(self, study_uid, patient, priority):
        self.ward.repository.apply(
            OrderChanged((PatientId(id=patient),), study_uid, self.ward.now(), priority)
        )

    @precondition(lambda self: self.films)
    @rule(data=st.data())
    def sign_report(self, data):
        study_uid, patient = place = data.draw(st.sampled_from(sorted(self.listed())))
        seen = {uid for uid, (where, _, _) in self.films.items() if where == place}
        self.reports.append((ReportFinalized((PatientId(id=patient),), study_uid, self.ward.now()), seen))
        self.ward.wait(minutes=2)

    @precondition(lambda self: self.reports)
    @rule(data=st.data())
    def deliver_report_late_or_again(self, data):
        report, seen = data.draw(st.sampled_from(self.reports))
        self.ward.repository.apply(report)
        self.unseen -= seen

    @rule(patient=PATIENTS, name=st.sampled_from("yz"))
    def rename(self, patient, name):
        self.ward.repository.apply(
            PatientUpdated((PatientId(id=patient),), self.ward.now(), name=patient + name)
        )

    @rule(seconds=st.sampled_from([10, 13 * 3600]))
    def let_time_pass(self, seconds):
        self.ward.wait(seconds=seconds)
        self.ward.repository.promote_overdue()

    @invariant()
    def each_study_with_a_film_is_listed_as_urgently_as_its_films_demand(self):
        listed = self.listed()
        assert set(listed) == {place for place, _, _ in self.films.values()}
        for place, row in listed.items():
            frontal = [
                kind.replace("unreadable", "not_assessed")
                for kind in self.kinds_in(place)
                if kind != "lateral"
            ]
            demanded = Priority.most_urgent(map(Priority, frontal or ["not_assessed"]))
            assert row.rank == demanded.rank or (row.requested_priority and row.rank < demanded.rank)
            assert row.patient_name.startswith(place[1])
            assert row.patient_conflict == any(other[0] == place[0] and other != place for other in listed)

    @invariant()
    def a_stat_film_is_unread_until_it_is_seen_and_its_study_is_counted_as_stat(self):
        listed = self.listed()
        assert all(listed[self.films[uid][0]].read_at is None for uid in self.unseen)
        waiting = [row for row in listed.values() if row.read_at is None and row.rank == 0]
        assert all(row.tier == 0 and not row.prior for row in waiting)
        assert Listing(self.ward.engine).unread()["stat"] == len(waiting)

    @precondition(lambda self: self.films)
    @rule()
    def deliver(self):
        self.let_time_pass(10)  # Whatever was held back is due by now.
        with self.ward.engine.begin() as connection:
            connection.execute(sa.text("UPDATE deliveries SET due_at = '2000-01-01'"))
        for message in self.ward.drain("report", "hl7"):
            assert message.id not in self.message_ids
            self.message_ids.add(message.id)
            film = message.header.sop_instance_uid if message.kind == "report" else ""
            key = (message.kind, message.study.id, film)
            held = self.told.pop(key, None)
            assert (held and held.uid_seed) == (message.replaces and message.replaces.uid_seed)
            if message.action != "withdrawal":
                self.told[key] = message

        listed = self.listed()
        at_ris = {
            key[1]: (told.priority.rank, told.header.patient.name)
            for key, told in self.told.items()
            if key[0] == "hl7"
        }
        assert at_ris == {row.id: (row.rank, row.patient_name) for row in listed.values()}
        at_pacs = {(key[2], told.header.patient.id) for key, told in self.told.items() if key[0] == "report"}
        everywhere = {(uid, place[1]) for uid, (place, _, _) in self.films.items()}
        assert {film for film in everywhere if self.films[film[0]][1] != "lateral"} <= at_pacs <= everywhere

    def teardown(self):
        self.deliver()


def test_no_order_of_events_hides_a_sick_patient_or_misleads_a_destination(database_url):
    ward = Ward(database_url, subscriptions=[REPORT, HL7])
    examples = 30 if ward.engine.name == "sqlite" else 3
    options = settings(
        max_examples=examples, stateful_step_count=30, derandomize=True, deadline=None, database=None
    )
    run_state_machine_as_test(lambda: Hospital(ward), settings=options)
