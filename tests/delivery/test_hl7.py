"""ORU^R01 messages, as python-hl7 receives them and as hl7apy's structure tables judge them."""

import hl7
import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.triage.wording import NOTICE
from cxr_triage.worklist.study import Order
from tests.delivery.messages import (
    deliver,
    destination,
    not_assessed,
    replacement,
    result,
    server_tls,
    withdrawal,
)
from tests.parts import Hl7Receiver

RESULT = result("hl7", PatientName="Doe^Jane^Q^Dr^Jr", IssuerOfPatientID="St Elsewhere")


def text_of(message, **options):
    return destination(hl7_url="mllp://127.0.0.1:1", **options).render(message, None).decode()


def oru(message, **options):
    return hl7.parse(text_of(message, **options))


def observations_in(message):
    return {str(obx[3][0][0]): str(obx[5]) for obx in message.segments("OBX")}


def acknowledgement(message, code="AA", control_id=None, *, after=""):
    control_id = message["MSH.10"] if control_id is None else control_id
    return hl7.parse(f"MSH|^~\\&|RIS||||20260101||ACK|1|P|2.3\rMSA|{code}|{control_id}|Doe^Jane\r{after}")


@pytest.fixture
def ris():
    with Hl7Receiver() as receiver:
        yield receiver


def test_the_ris_gets_the_patient_the_accession_the_priority_the_findings_and_the_model(ris):
    order = Order(placer_number="PL-1", filler_number="FI-1")
    message = RESULT.replace(study=RESULT.study.replace(order=order))
    deliver(destination(hl7_url=ris.url, hl7_receiving_application="RIS^1.2.3^ISO"), message)
    (got,) = ris.messages

    assert [str(got.segment("MSH")[n]) for n in (3, 5, 9, 12)] == [
        "CXR-TRIAGE",
        "RIS^1.2.3^ISO",
        "ORU^R01^ORU_R01",
        "2.5.1",
    ]
    assert str(got.segment("PID")) == "PID|1||P-1^^^St Elsewhere||Doe^Jane^Q^Jr^Dr||19700101|F"
    assert [got[f"OBR.{n}"] for n in (2, 3, 7, 18, 25)] == ["PL-1", "FI-1", "20260101120000", "A-1", "P"]
    assert (got["TQ1.9"], got["OBR.27.1.6"]) == ("S", "S")
    assert observations_in(got) == {
        "121111": "STAT: Pneumothorax on the left, 93% likely.",
        "priority": "stat^Stat^99CXRTRIAGE",
        "urgency": "0.8000",
        "60046008": "not_detected^Not detected^99CXRTRIAGE",
        "f_effusion": "0.0400",
        "36118008": "52101004^Present^SCT",
        "f_pneumothorax": "0.9300",
        "s_pneumothorax": "7771000^Left^SCT",
        "limits": "Fractures are not looked for.",
        "warning": "The model is not validated on children.",
        "111001": "cxr-triage made-up",
        "111003": "7",
        "113014": RESULT.header.study_uid,
        "121106": NOTICE,
    }


@pytest.mark.parametrize(
    ("message", "priority", "statuses"),
    [
        (result("hl7", assessment={"priority": "urgent"}), "A", ("P", "P")),
        (result("hl7", assessment={"priority": "routine"}), "R", ("P", "P")),
        (not_assessed("hl7"), "A", ("P", "P")),
        (replacement(RESULT), "S", ("C", "C")),
        (withdrawal(RESULT), '""', ("X", "W")),
        (withdrawal(RESULT).replace(study=RESULT.study.replace(requested_priority="HIGH")), "A", ("X", "W")),
    ],
    ids=["urgent", "routine", "not assessed", "replacement", "withdrawal", "withdrawal of an urgent order"],
)
def test_each_kind_of_result_is_a_valid_oru_with_its_priority_and_status(message, priority, statuses):
    got = oru(message)

    assert parse_message(text_of(message), validation_level=VALIDATION_LEVEL.STRICT).validate()
    assert got["TQ1.9"] == priority
    assert {(got["OBR.25"], str(obx[11])) for obx in got.segments("OBX")} == {statuses}


def test_a_withdrawal_repeats_no_finding_and_has_a_control_id_of_its_own():
    got = oru(withdrawal(RESULT))

    assert observations_in(got)["121111"] == "WITHDRAWN: The film is another patient's."
    assert not {"priority", "36118008"} & set(observations_in(got))
    assert got["MSH.10"] != oru(RESULT)["MSH.10"]


def test_the_summary_says_that_a_prior_is_one():
    got = oru(RESULT.replace(study=RESULT.study.replace(prior=True)))

    assert observations_in(got)["121111"].endswith("This is a prior study, not a current one.")


def test_a_result_is_not_dated_before_its_film():
    got = oru(result("hl7", StudyDate="20260201", StudyTime="180000", TimezoneOffsetFromUTC="+0900"))

    assert got["OBR.22"] == got["OBR.7"] == "20260201180000+0900"


def test_a_disease_is_named_only_if_the_setting_allows_it():
    assert "covid" not in text_of(RESULT).lower()
    assert observations_in(oru(RESULT, name_diseases=True))["pattern"].startswith("covid^")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.text("|~&\\FSTEHX0D.bré山", min_size=1, max_size=12))
@example("\\F\\")
@example("\\.br\\")
@example("a|b~c&d\\")
def test_a_name_stays_text(text):
    patient = RESULT.header.patient.replace(name=f"{text}^Jane", id=f"{text}^1")
    got = oru(RESULT.replace(header=RESULT.header.replace(patient=patient, accession_number=text)))

    assert (got["PID.5.1.1"], got["PID.5.1.2"], got["PID.3.1.1"]) == (text, "Jane", f"{text}^1")
    assert (got["OBR.18"], got["OBR.25"], got["PID.8"]) == (text, "P", "F")
    assert text.isascii() or got["MSH.18"] == "UNICODE UTF-8"


def test_two_quotes_in_a_film_do_not_tell_the_ris_to_clear_a_field():
    assert '""' not in text_of(result("hl7", PatientName='""^""', AccessionNumber='""'))


def test_no_text_can_end_a_segment_or_the_message():
    text = text_of(RESULT.replace(reason="One\rOBX|1|\x1c\r\x0btwo\n"))

    assert text.count("\r") == text_of(RESULT).count("\r")
    assert not set(text) & set("\x0b\x1c\n")


def test_each_spelling_of_a_name_is_a_repetition():
    message = result("hl7", SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName="Yamada^Tarou=山田^太郎")

    assert str(oru(message).segment("PID")[5]) == "Yamada^Tarou~山田^太郎"


@pytest.mark.parametrize(
    ("answer", "kind", "cause"),
    [
        (
            lambda m: [acknowledgement(m, "AE", after="ERR|||204^Doe|E")],
            DeliveryError,
            "AE with error code 204",
        ),
        (lambda m: [acknowledgement(m, "AR", "")], OutageError, "answered AR"),
        (lambda m: [acknowledgement(m, "AA", "another")], OutageError, "acknowledged another message"),
        (lambda m: [acknowledgement(m, "Doe")], OutageError, "no HL7 acknowledgement"),
        (lambda m: [m], OutageError, "no HL7 acknowledgement"),
        (lambda m: [acknowledgement(m, "CA")], OutageError, "no whole answer within 1 s"),
    ],
    ids=["AE", "AR", "another's AA", "no code", "an echo", "CA alone"],
)
def test_only_an_aa_for_this_message_is_a_delivery(ris, answer, kind, cause):
    ris.answer = answer

    with pytest.raises(DeliveryError, match=cause) as raised:
        deliver(destination(hl7_url=ris.url, delivery_timeout=1 if "1 s" in cause else 20), RESULT)
    assert raised.type is kind
    assert "Doe" not in str(raised.value)


def test_an_aa_may_follow_a_ca_and_be_in_any_character_set(ris):
    def answer(message):
        final = str(acknowledgement(message)).replace("|2.3\r", "|2.3||||||CP1250\r")
        return [acknowledgement(message, "CA"), hl7.parse(final)]

    ris.answer = answer
    deliver(destination(hl7_url=ris.url), RESULT)

    assert len(ris.messages) == 1


def test_tls_needs_a_trusted_certificate_and_check_sends_no_message(certificate):
    with Hl7Receiver(tls=server_tls(certificate, asks_for_ours=True)) as ris:
        trusting = destination(hl7_url=ris.url, hl7_ca_file=certificate, hl7_client_cert=certificate)

        with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
            destination(hl7_url=ris.url).check()
        assert trusting.check() == "It takes connections. No message was sent."
        assert ris.messages == []
        deliver(trusting, RESULT)
        assert len(ris.messages) == 1
