"""A study's priority to the RIS, as an HL7 v2.5.1 ORU^R01 over MLLP."""

import re
import socket
from collections.abc import Iterator

from hl7apy import core
from pydantic import AnyUrl

from cxr_triage.delivery import terms
from cxr_triage.delivery.connection import (
    MAX_ANSWER_BYTES,
    Deadline,
    address_of,
    answer_too_large,
    connect,
    no_answer,
    tls_context,
)
from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.delivery.settings import TLS_SCHEMES, DeliverySettings
from cxr_triage.inference.manifest import Code
from cxr_triage.ingest.hl7_message import APPLICATION, NULL, VERSION, Message, MessageError, escape, timestamp
from cxr_triage.ingest.mllp import FrameReader, FrameTooLargeError, frame
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import NOTICE
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.message import Action, OutboxMessage, Scope, Subscription

_STAT = Code(value="S", scheme="HL70485", meaning="Stat")
_ASAP = Code(value="A", scheme="HL70485", meaning="ASAP")
_ROUTINE = Code(value="R", scheme="HL70485", meaning="Routine")
_PRIORITIES = {
    Priority.STAT: _STAT,
    Priority.URGENT: _ASAP,
    Priority.NOT_ASSESSED: _ASAP,  # The table has nothing between the two, and such a film is never routine.
    Priority.ROUTINE: _ROUTINE,
}
_ORDERED_PRIORITIES = {"STAT": _STAT, "HIGH": _ASAP}

# No status is ever F, which would say that a radiologist has signed the result.
_RESULT_STATUS = {Action.NEW: "P", Action.REPLACEMENT: "C", Action.WITHDRAWAL: "X"}
_OBSERVATION_STATUS = {Action.NEW: "P", Action.REPLACEMENT: "C", Action.WITHDRAWAL: "W"}

_CONTROL_ID_LENGTH = 20
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")
_REST_OF_MSH = re.compile(rb"(?<=MSH.{5})[^\r\n]*")

type _Observation = tuple[Code, Code | float | str, str]
"""What was observed, its value, and its abnormal flag."""


class Hl7Destination:
    """A RIS or an interface engine. Each connection carries one message and its acknowledgement."""

    name = "HL7 receiver"
    subscriptions = (Subscription("hl7", Scope.STUDY),)

    def __init__(self, url: AnyUrl, settings: DeliverySettings, *, name_diseases: bool = False) -> None:
        self.address = address_of(url)
        self._url = url
        self._settings = settings
        self._name_diseases = name_diseases
        self._tls = None
        if url.scheme in TLS_SCHEMES:
            self._tls = tls_context(settings.hl7_ca_file, settings.hl7_client_cert)

    def render(self, message: OutboxMessage, picture: bytes | None) -> bytes:
        """Write the ORU^R01."""
        return build_oru(message, self._settings, name_diseases=self._name_diseases)

    def send(self, message: OutboxMessage, content: bytes) -> None:
        """Send a message, and wait for an `AA` that names its control ID."""
        with (
            Deadline(self._settings.delivery_timeout) as deadline,
            connect(self.name, self._url, self._tls, deadline) as connection,
        ):
            try:
                connection.sendall(frame(content))
                code, control_id, error_code = self._read_acknowledgement(connection, deadline)
            except FrameTooLargeError:
                raise answer_too_large(self.name) from None
            except OSError:
                raise no_answer(self.name, deadline) from None
        if code == "AA" and control_id == _control_id(message):
            return
        if code == "AA":
            raise OutageError("wrong_acknowledgement", f"The {self.name} acknowledged another message.")
        # The acknowledgement's own words may name the patient, so only its codes are shown.
        detail = f" with error code {error_code}" if error_code.isdecimal() and len(error_code) <= 3 else ""
        cause = f"The {self.name} answered {code}{detail}. Its log says why."
        raise DeliveryError("refused", cause) if code in ("AE", "CE") else OutageError("refused", cause)

    def check(self) -> str:
        """Open a connection and close it. HL7 v2 has no message that every receiver takes as a test."""
        with Deadline(self._settings.delivery_timeout) as deadline:
            connect(self.name, self._url, self._tls, deadline).close()
        return "It takes connections. No message was sent."

    def close(self) -> None:
        """Do nothing, since no connection outlives its message."""

    def _read_acknowledgement(self, connection: socket.socket, deadline: Deadline) -> tuple[str, str, str]:
        """Return MSA-1, MSA-2 and ERR-3. A `CA` only says that the message is stored, so we read on."""
        reader = FrameReader(connection, max_bytes=MAX_ANSWER_BYTES, drain=False)
        while content := reader.read(deadline.seconds):
            try:
                # The codes are ASCII, so a character set in MSH that we do not know must not hide them.
                answer = Message.parse(_REST_OF_MSH.sub(b"", content, count=1), codec="latin-1")
                msa = answer.segments("MSA")[0]
                code = msa.text(1)
                if code in ("AA", "AE", "AR", "CE", "CR"):
                    return code, msa.text(2), next((err.text(3) for err in answer.segments("ERR")), "")
            except MessageError, IndexError:
                code = ""
            if code != "CA":
                raise OutageError("no_answer", f"The {self.name} answered with no HL7 acknowledgement.")
        raise no_answer(self.name, deadline)


def build_oru(message: OutboxMessage, settings: DeliverySettings, *, name_diseases: bool = False) -> bytes:
    """Write a study's result. docs/conformance.md lists the fields."""
    header = message.header
    order = message.study.order
    placer = _field(order.placer_number if order else "")
    # Our name here, and in OBX-15, is how our own listener knows the message if it is routed back.
    filler = _field(
        (order and order.filler_number) or header.accession_number or message.study.id, APPLICATION
    )
    priority, timing = _priority(message)
    made_at = timestamp(terms.time_of_result(message))
    segments = [
        _segment(
            "PID",
            pid_1="1",
            pid_3=_field(header.patient.id, "", "", header.patient.issuer),
            pid_5=_names(header.patient.name),
            pid_7=str(header.patient.birth_date or "").replace("-", ""),
            pid_8=header.patient.sex,
        ),
        _segment("ORC", orc_1="RE", orc_2=placer, orc_3=filler),
        _segment(
            "OBR",
            obr_1="1",
            obr_2=placer,
            obr_3=filler,
            obr_4=_coded(terms.TRIAGE),
            obr_7=_taken_at(header) or made_at,
            obr_18=_field(header.accession_number),
            obr_22=made_at,
            obr_24="RAD",
            obr_25=_RESULT_STATUS[message.action],
            obr_27=timing,
        ),
        _segment("TQ1", tq1_1="1", tq1_9=priority),
    ]
    for number, observation in enumerate(_observations(message, name_diseases), 1):
        segments.append(_obx(number, observation, _OBSERVATION_STATUS[message.action]))

    text = "".join(f"{segment}\r" for segment in segments)
    return f"{_msh(message, settings, is_ascii=text.isascii())}\r{text}".encode()


def _msh(message: OutboxMessage, settings: DeliverySettings, *, is_ascii: bool) -> str:
    routing = {
        "msh_4": settings.hl7_sending_facility,
        "msh_5": settings.hl7_receiving_application,
        "msh_6": settings.hl7_receiving_facility,
    }
    msh = core.Message(version=VERSION).msh  # It comes with the delimiters and the version.
    msh.msh_3 = APPLICATION
    for name, value in routing.items():
        setattr(msh, name, _field(*value.split("^")))
    msh.msh_7 = timestamp(message.created_at.astimezone())
    msh.msh_9 = "ORU^R01^ORU_R01"
    msh.msh_10 = _control_id(message)
    msh.msh_11 = "P"
    if not (is_ascii and "".join(routing.values()).isascii()):
        msh.msh_18 = "UNICODE UTF-8"
    return str(msh.to_er7())


def _control_id(message: OutboxMessage) -> str:
    return message.id[:_CONTROL_ID_LENGTH]


def _priority(message: OutboxMessage) -> tuple[str, str]:
    """Return TQ1-9, and OBR-27 for a receiver that still reads the priority there."""
    if message.action is not Action.WITHDRAWAL:
        code = _PRIORITIES[message.priority]
        return f"{_coded(code)}^{_coded(terms.priority_code(message.priority))}", f"^^^^^{code.value}"
    if ordered := _ORDERED_PRIORITIES.get(message.study.requested_priority or ""):
        return _coded(ordered), f"^^^^^{ordered.value}"
    return NULL, ""


def _observations(message: OutboxMessage, name_diseases: bool) -> Iterator[_Observation]:
    yield terms.SUMMARY, terms.summary(message), ""
    if message.action is not Action.WITHDRAWAL:
        yield terms.PRIORITY, terms.priority_code(message.priority), ""
        if message.cause:
            yield terms.CAUSE, terms.cause_code(message.cause), ""
    if assessment := terms.standing_assessment(message):
        yield terms.URGENCY, assessment.urgency, ""
        for finding in assessment.findings:
            flag = "AA" if finding.priority is Priority.STAT else "A"
            yield finding.code, terms.presence_code(finding), flag if finding.present else ""
            yield terms.probability_code(finding), finding.probability, ""
            if side := terms.side_code(finding, assessment):
                yield terms.private_code(f"s_{finding.name}", f"Side of {finding.words}"), side, ""
        if pattern := terms.named_pattern(assessment, name_diseases=name_diseases):
            yield terms.PATTERN, pattern, ""
        yield terms.LIMITS, terms.limits(assessment), ""
    if warnings := terms.warnings(message):
        yield terms.WARNING, " ".join(warnings), ""
    name, version = terms.algorithm(message)
    yield terms.ALGORITHM_NAME, name, ""
    yield terms.ALGORITHM_VERSION, version, ""
    yield terms.DICOM_STUDY, message.header.study_uid, ""
    yield terms.COMMENT, NOTICE, ""


def _obx(number: int, observation: _Observation, status: str) -> str:
    name, value, flag = observation
    value_type, text = _typed(value)
    return _segment(
        "OBX",
        obx_1=str(number),
        obx_2=value_type,
        obx_3=_coded(name),
        obx_5=text,
        obx_8=flag,
        obx_11=status,
        obx_15=APPLICATION,
    )


def _typed(value: Code | float | str) -> tuple[str, str]:
    """Return OBX-2 and OBX-5 for a value."""
    if isinstance(value, Code):
        return "CWE", _coded(value)
    if isinstance(value, str):
        return "TX", _field(value)
    return "NM", f"{value:.4f}"


def _taken_at(header: InstanceHeader) -> str:
    if header.taken_on is None:
        return ""
    time = header.taken_time.partition(".")[0]
    return f"{header.taken_on.isoformat().replace('-', '')}{time}{header.utc_offset if time else ''}"


def _names(name: str) -> str:
    """Turn a DICOM name into one XPN for each way of writing it. HL7 has the suffix before the prefix."""
    spellings = []
    for group in filter(None, name.split("=")):
        family, given, middle, prefix, suffix = [*group.split("^", 4), "", "", "", ""][:5]
        spellings.append(_field(family, given, middle, suffix, prefix))
    return "~".join(spellings)


def _coded(code: Code) -> str:
    return _field(code.value, code.meaning, code.scheme)


def _field(*components: str) -> str:
    """Join texts into one field, in which none of them can act as a delimiter or end the segment."""
    # hl7apy would escape the hexadecimal escape of a control character again, so those become spaces.
    texts = (escape(_CONTROL_CHARACTERS.sub(" ", text)) if text != NULL else "" for text in components)
    return "^".join(texts).rstrip("^")


def _segment(name: str, **fields: str) -> str:
    segment = core.Segment(name, version=VERSION)
    for field, value in fields.items():
        for repetition in filter(None, value.split("~")):
            segment.add_field(field.upper()).value = repetition
    return str(segment.to_er7())
