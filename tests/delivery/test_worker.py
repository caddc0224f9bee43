"""The worker's order, retries and guarantees, on a real outbox."""

import time

import pytest

from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.delivery.worker import DeliveryWorker
from cxr_triage.worklist.tables import deliveries
from tests.server import wait_for
from tests.worklist.ward import HL7, Ward


class ScriptedDestination:
    """Keeps what it is sent, unless `fault(patient)` gives an error."""

    name = "RIS"
    address = "nowhere"
    subscriptions = (HL7,)

    def __init__(self, fault=lambda patient: None, *, version="1"):
        self.fault = fault
        self.tried = []
        self.arrived = []
        self._version = version

    def render(self, message, picture):
        return f"{message.header.patient.name} {self._version}".encode()

    def send(self, message, content):
        self.tried.append(content)
        if error := self.fault(message.header.patient.name):
            raise error
        self.arrived.append(message.header.patient.name)

    def close(self):
        pass


def down(patient):
    return OutageError("unavailable", "The RIS is down.")


@pytest.fixture
def ward(tmp_path):
    ward = Ward(data_dir=tmp_path / "ward", subscriptions=[HL7])
    yield ward
    ward.engine.dispose()


@pytest.mark.parametrize("rounds", [1, 2, 3, 6, 9])
def test_after_an_outage_the_stat_results_leave_first(ward, rounds):
    worker = DeliveryWorker(ward.outbox, ris := ScriptedDestination(down))
    for number, priority in enumerate(["routine", "stat", "urgent", "routine", "stat", "unreadable"]):
        ward.admit(f"{priority} {number}", priority)
    for _ in range(rounds):
        worker.send_round()
    ward.admit("routine 6", "routine")
    ris.fault = lambda patient: None
    worker.send_round()

    assert ris.arrived == [
        "stat 1",
        "stat 4",
        "urgent 2",
        "unreadable 5",
        "routine 0",
        "routine 3",
        "routine 6",
    ]


def test_the_pauses_of_an_outage_double_up_to_a_limit_and_end_with_it(ward):
    worker = DeliveryWorker(ward.outbox, ris := ScriptedDestination(down))
    ward.admit("a", "stat")

    assert [worker.send_round() for _ in range(7)] == [1, 2, 4, 8, 16, 30, 30]
    assert [(one.attempts, one.last_error) for one in ward.outbox.waiting(limit=9)] == [
        (7, "The RIS is down.")
    ]
    ris.fault = lambda patient: None
    assert (worker.send_round(), ris.arrived) == (1, ["a"])


def test_a_stream_of_new_films_does_not_make_the_worker_hammer_a_destination_that_is_down(ward):
    ward.admit("a", "stat")
    worker = DeliveryWorker(ward.outbox, ris := ScriptedDestination(down))
    started = time.monotonic()
    worker.start()
    try:
        wait_for(lambda: worker.wake() or len(ris.tried) >= 3)
    finally:
        worker.stop()

    assert time.monotonic() - started >= 2


def test_a_refused_result_holds_up_no_other(ward):
    refusal = DeliveryError("refused", "No.")
    ris = ScriptedDestination(lambda patient: refusal if patient == "poison" else None)
    ward.admit("poison", "stat")
    ward.admit("a", "routine")
    DeliveryWorker(ward.outbox, ris).send_round()

    assert (ris.arrived, ward.outbox.backlog().failing) == (["a"], 1)


def test_results_that_look_like_an_outage_hold_up_others_only_for_a_few_rounds(ward):
    ris = ScriptedDestination(lambda patient: down(patient) if "poison" in patient else None)
    worker = DeliveryWorker(ward.outbox, ris)
    for name in ("poison 1", "poison 2", "poison 3"):
        ward.admit(name, "stat")
    ward.admit("a", "routine")
    for _ in range(4):
        worker.send_round()
    assert ris.arrived == ["a"]

    ward.admit("b", "routine")
    ward.outbox.hurry()
    assert (worker.send_round(), ris.arrived) == (1, ["a", "b"])


def test_a_damaged_message_is_shown_and_holds_up_no_other(ward):
    ward.admit("damaged", "stat")
    with ward.engine.begin() as connection:
        connection.execute(deliveries.update(), {"payload": '{"name": "Doe^Jane"}'})
    ward.admit("a", "routine")
    DeliveryWorker(ward.outbox, ris := ScriptedDestination()).send_round()

    assert ris.arrived == ["a"]
    assert [one.last_error for one in ward.outbox.waiting(limit=9)] == [
        "The result could not be made: ValidationError."
    ]


def test_after_a_crash_and_an_upgrade_the_same_bytes_are_sent(ward):
    old = ScriptedDestination(lambda patient: KeyboardInterrupt(), version="1")
    new = ScriptedDestination(version="2")
    ward.admit("a", "stat")
    with pytest.raises(KeyboardInterrupt):
        DeliveryWorker(ward.outbox, old).send_round()
    worker = DeliveryWorker(ward.outbox, new)
    wait_for(lambda: worker.send_round() and new.arrived)

    assert old.tried == new.tried == [b"a 1"]


def test_what_is_undelivered_is_tried_at_once_on_start_up(ward):
    ward.admit("a", "stat")
    with ward.outbox.claim([HL7.kind]) as claim:
        claim.failed("Down.", retry_in=300)
    worker = DeliveryWorker(ward.outbox, ris := ScriptedDestination())
    worker.start()
    try:
        assert wait_for(lambda: ris.arrived) == ["a"]
    finally:
        worker.stop()
