"""Messages as real systems write them, and the events that they become."""

import random
import time
from contextlib import suppress
from datetime import UTC, date, datetime

import hl7
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_triage.ingest.hl7_events import events_of
from cxr_triage.ingest.hl7_listener import acknowledgement
from cxr_triage.ingest.hl7_message import Message, MessageError, escape
from cxr_triage.ingest.settings import ListenerSettings
from cxr_triage.worklist.events import OrderChanged, PatientUpdated, ReportFinalized
from cxr_triage.worklist.header import PatientId
from tests.hospital import message, order, report, segment, update

NOW = datetime(2026, 7, 1, 18, tzinfo=UTC)
SENT = "20260701120000+0000"
NOON = datetime(2026, 7, 1, 12, tzinfo=UTC)
PID = segment("PID", f3="P-1^^^GENERAL^MR")
IDS = (PatientId(id="P-1", issuer="GENERAL"),)


def events(text, **variables):
    chosen = ListenerSettings(**variables)
    content = text if isinstance(text, bytes) else text.encode()
    return events_of(Message.parse(content, codec=chosen.hl7_character_set), chosen, NOW)


def test_each_kind_of_message_gives_its_event():
    assert events(order(f7=SENT)) == [OrderChanged(IDS, "A-1", NOON, "STAT", False, "PLACER", "FILLER")]
    assert events(report(f7=SENT)) == [ReportFinalized(IDS, "A-1", NOON, "Richard Roe", NOON)]
    assert events(update(f7=SENT)) == [PatientUpdated(IDS, NOON, name="Doe^Janet")]
    [merge] = events(update(merged="TEMP-9"))
    assert merge.patient_ids == IDS
    assert merge.merged_ids == (PatientId(id="TEMP-9", issuer="GENERAL"),)


@pytest.mark.parametrize(
    "rewrite",
    [
        *(lambda text, v=v: text.replace("2.5.1", v) for v in ("2.3", "2.3.1", "2.4", "2.5^FRA^2.10", "2.8")),
        lambda text: text.replace("\r", "\n"),
        lambda text: text.replace("\r", "\r\n"),
        lambda text: text.replace("\r", "|||\r\r"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.translate(str.maketrans("|^~&", "#*@$")),
        lambda text: text.replace("\rORC", "\rZDS|1.2.3^x\rPV1|1|E\rNTE|||a\nb\rORC"),
        lambda text: text.replace("A-1", " A-1 ").replace("^^^^^S", "1^once^^20260701^^stat"),
        lambda text: text.replace("A-1", "A\\X2D\\1"),
        lambda text: text.encode().replace(b"Chest", b"Thorax \xe0 plat"),
    ],
)
def test_another_way_to_write_an_order_means_the_same(rewrite):
    assert events(rewrite(order(f7=SENT))) == events(order(f7=SENT))


@pytest.mark.parametrize(
    ("kind", "segments", "priority"),
    [
        (
            "OMI^O23^OMI_O23",
            ["ORC|NW", segment("TQ1", f9="S^Stat^HL70485"), "OBR|||F", "IPC|A-1^RIS"],
            "STAT",
        ),
        ("ORM^O01", ["ORC|XO", segment("OBR", f3="A-1^RIS", f5="A")], "HIGH"),
        ("ORM", ["ORC|NW||A-1", segment("OBR", f27="^^^^^R")], "ROUTINE"),
        ("ORM^O01", [segment("ORC", f1="XO", f7="^^^^^R"), segment("OBR", f2="A-1", f5="STAT")], "STAT"),
        ("ORM^O01", [segment("ORC", f1="NW", f7="^^^^^S"), segment("OBR", f5="9", f18="A-1")], "STAT"),
        ("ORM^O01", ["ORC|SC||A-1||CM"], None),
    ],
)
def test_the_priority_and_the_accession_are_found_where_each_version_has_them(kind, segments, priority):
    [event] = events(message(kind, PID, *segments))
    assert (event.accession_number, event.priority, event.cancelled) == ("A-1", priority, False)


def test_a_site_can_name_the_field_of_the_accession():
    text = message("ORM^O01", PID, "ORC|NW", segment("OBR", f18="ROOM 2", f20="A-1"))
    assert events(text, hl7_accession_fields="obr-20")[0].accession_number == "A-1"


def test_several_orders_in_a_message_keep_their_own_priorities():
    def procedure(control, accession, priority):
        return f"ORC|{control}\r" + segment("OBR", f5=priority, f18=accession)

    text = message(
        "ORM^O01",
        PID,
        procedure("NW", "A-1", "S"),
        procedure("NW", "A-1", "R"),
        procedure("NW", "A-2", "R"),
        procedure("CA", "A-2", "S"),
        procedure("CA", "A-3", "S"),
        segment("OBR", f18="A-4"),
    )
    assert [(event.accession_number, event.priority, event.cancelled) for event in events(text)] == [
        ("A-1", "STAT", False),
        ("A-2", "ROUTINE", False),
        ("A-3", None, True),
        ("A-4", None, True),
    ]


@pytest.mark.parametrize(("status", "count"), [("F", 1), ("C", 1), ("P", 0), ("R", 0), ("", 0)])
def test_only_a_final_report_counts(status, count):
    assert len(events(report(status=status))) == count


def test_a_report_without_a_status_is_final_if_all_its_observations_are():
    def with_observations(*statuses):
        return message("ORU^R01", PID, "OBR|||A-1", *(segment("OBX", f11=status) for status in statuses))

    assert len(events(with_observations("F", "F"))) == 1
    assert events(with_observations("F", "P")) == []


def test_a_study_is_not_read_while_one_of_its_procedures_is_not_final():
    requests = (segment("OBR", f18="A-1", f25=status) for status in "FP")
    assert events(message("ORU^R01", PID, *requests)) == []


def test_a_report_that_quotes_our_result_is_still_a_report():
    quoted = segment("OBX", f5="Opacity", f11="F", f15="CXR-TRIAGE")
    assert len(events(report() + quoted)) == 1


@pytest.mark.parametrize(
    ("sent", "signed", "zone", "expected"),
    [
        (SENT, "202607010930-0200", None, "11:30"),
        ("20260701140000+0200", "20260701133000.25", "Asia/Tokyo", "11:30"),
        ("20260701080000", "20260701073000", "America/New_York", "11:30"),
        (SENT, "20260701", None, "12:00"),
        (SENT, "20270101000000", None, "18:00"),
        ("", "", None, "18:00"),
    ],
)
def test_a_report_has_its_own_time_and_never_one_in_the_future(sent, signed, zone, expected):
    [event] = events(report(at=signed, f7=sent), hl7_time_zone=zone)
    assert f"{event.at:%m-%d %H:%M %z}" == f"07-01 {expected} +0000"


@pytest.mark.parametrize(("status", "of_observation"), [("X", "X"), ("C", "W"), ("F", "D")])
def test_a_report_that_is_taken_back_is_no_final_report(status, of_observation):
    text = report(status=status, f7=SENT).removesuffix(f"{status}\r") + of_observation
    assert events(text) == [ReportFinalized(IDS, "A-1", NOON, stated_at=NOON, withdrawn=True)]


def test_a_time_without_a_zone_is_this_machines(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        [event] = events(report(f7="20260701210000"))
    time.tzset()
    assert event.at == NOON


@pytest.mark.parametrize(
    ("sent", "signed", "at", "is_guessed"),
    [
        ("20260701180000", "20260701173000", "17:30", False),
        ("20260702030000", "20260702023000", "17:30", True),
        ("20260701140000", "20260701133000", "13:30", True),
        ("20260702030000", "20260702023000+0900", "17:30", False),
    ],
)
def test_a_report_says_if_its_zone_is_a_guess_and_keeps_its_age(monkeypatch, sent, signed, at, is_guessed):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        [event] = events(report(at=signed, f7=sent))
    time.tzset()
    assert (f"{event.at:%H:%M}", event.zone_is_guessed) == (at, is_guessed)
    assert f"{event.stated_at:%Y%m%d%H%M%S}" == signed[:14]


@pytest.mark.parametrize("hour", [0, 1])
def test_the_hour_that_comes_twice_in_autumn_keeps_its_messages_in_order(hour):
    now = datetime(2026, 10, 25, hour, 30, tzinfo=UTC)
    sent = Message.parse(order(f7="20261025023000").encode())
    assert events_of(sent, ListenerSettings(hl7_time_zone="Europe/Paris"), now)[0].at == now


@pytest.mark.parametrize(
    ("declared", "codec", "name"),
    [
        ("8859/1", "latin-1", "Müller^Zoë"),
        ("8859/5", "iso8859-5", "Иванов^Пётр"),
        ("UNICODE UTF-8", "utf-8", "Nguyễn^Thị"),
        ("", "utf-8", "Nguyễn^Thị"),
        ("~ISO IR87", "iso2022_jp", "宮本^日向"),  # Some of these bytes are the delimiters' too.
        ("GB 18030-2000", "gb18030", "王^東億"),
    ],
)
def test_a_name_is_read_in_the_character_set_of_msh_18(declared, codec, name):
    assert events(update(name=name, f18=declared).encode(codec))[0].name == name


def test_a_site_can_name_the_character_set_that_its_messages_do_not():
    assert events(update(name="Šimek").encode("cp1252"), hl7_character_set="windows-1252")[0].name == "Šimek"


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("Doe^Jane^Q^III^Dr", "Doe^Jane^Q^Dr^III"),
        ("Roe^Jane^^^^^M~Doe^Jane^^^^^L", "Doe^Jane"),
        ("山田^太郎^^^^^L^I~Yamada^Taro^^^^^L^A", "Yamada^Taro=山田^太郎"),
        ("Smith \\T\\ Sons\\F\\^A\\S\\B\\E\\", "Smith & Sons|^A B "),
        ("\\H\\Jos\\XC3A9\\\\N\\", "José"),
        ("", None),
        ('""', ""),
    ],
)
def test_a_name_takes_dicoms_form(written, name):
    assert events(update(name=written))[0].name == name


def test_details_are_set_kept_or_cleared_and_the_record_number_comes_first():
    def changed(**fields):
        return events(message("ADT^A08", segment("PID", **{"f3": "P-1", **fields})))[0]

    event = changed(f3="123-45^^^SSA^SS~P-1^^^GENERAL&1.2.3&ISO^MR", f7="197001021230", f8="f")
    assert event.patient_ids == (*IDS, PatientId(id="123-45", issuer="SSA"))
    assert (event.birth_date, event.sex) == (date(1970, 1, 2), "F")
    assert (changed().birth_date, changed().sex) == (None, None)
    assert (changed(f7='""').birth_date, changed(f8='""').sex) == ("", "")


def test_an_admission_changes_nothing():
    assert events(message("ADT^A01", PID)) == []


@pytest.mark.parametrize(
    ("text", "answer", "code", "cause"),
    [
        ("Doe^Jane", "AE", "100", "MSH"),
        (order() + order(), "AE", "100", "second MSH"),
        (order(f12="3"), "AR", "203", "MSH-12"),
        (message("SIU^S12", PID), "AR", "200", "MSH-9"),
        (order(f18="EBCDIC"), "AE", "103", "MSH-18"),
        (order(f7="Doe"), "AE", "102", "MSH-7"),
        (order(patient=""), "AE", "101", "PID-3"),
        (order(priority="Doe"), "AE", "103", "ORC-7"),
        (message("ORM^O01", "ORC|NW||A-1"), "AE", "100", "PID"),
        (message("ORM^O01", PID), "AE", "100", "ORC"),
        (message("ORM^O01", PID, "ORC|NW"), "AE", "101", "OBR-18"),
        (report(at="01/07/2026"), "AE", "102", "OBR-22"),
        (message("ADT^A40", PID), "AE", "100", "MRG"),
        (message("ADT^A08", segment("PID", f3="P-1", f7="19701332")), "AE", "102", "PID-7"),
        (update(name="Doe^Zoë").encode("latin-1"), "AE", "102", "PID-5"),
        (update(name="Doe~" * 60_000), "AE", "102", "delimiters"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_bad_message_gets_a_nak_that_names_the_cause_and_no_patient(text, answer, code, cause):
    with pytest.raises(MessageError) as refusal:
        events(text)
    content = text if isinstance(text, bytes) else text.encode()
    nak = hl7.parse(acknowledgement(content, refusal.value))
    assert nak["MSA.1"] == answer
    assert code in str(nak.segment("ERR"))
    assert cause in nak["MSA.3"]
    assert "Doe" not in str(nak)


def test_an_acknowledgement_answers_its_sender_in_its_version():
    content = order(f3="RIS^1.2^ISO", f4="Hôpital", f10="7\\F\\7", f12="2.3", f18="8859/1").encode("latin-1")
    ack = hl7.parse(acknowledgement(content), encoding="latin-1")
    header = [str(ack.segment("MSH")[number]) for number in (3, 5, 6, 9, 12, 18)]
    assert header == ["CXR-TRIAGE", "RIS^1.2^ISO", "Hôpital", "ACK^O01", "2.3", "8859/1"]
    assert (ack["MSA.1"], ack["MSA.2"]) == ("AA", "7|7")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("|^~\\&\r\n\x0b\x1cFSX0D.é"))
def test_any_text_stays_one_value_for_us_and_for_python_hl7(text):
    written = message("ADT^A08", segment("PID", f5=f"<{escape(text)}>^Jane"))
    assert Message.parse(written.encode()).segments("PID")[0].text(5) == f"<{text}>"
    assert hl7.parse(written)["PID.5"] == f"<{text}>"


def test_a_damaged_message_is_always_answered():
    rng = random.Random(0)
    for _ in range(120):
        content = bytearray(rng.choice([order, report, update])().encode())
        for _ in range(rng.randint(1, 6)):
            content[rng.randrange(len(content))] = rng.choice(b"|^~\\&\r\x00\xff\x1b 0-+e")
        with suppress(MessageError):
            events(bytes(content))
        assert b"\rMSA|AA|" in acknowledgement(bytes(content))
