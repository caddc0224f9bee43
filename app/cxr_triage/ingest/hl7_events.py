"""What an HL7 v2 message means for the worklist: orders, final reports, and patient updates and merges.

Nothing here touches the network or the database. A message gives its events, or a `MessageError`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal

from cxr_triage.ingest.hl7_message import APPLICATION, NULL, ErrorCode, Field, Message, MessageError, Segment
from cxr_triage.ingest.settings import ListenerSettings
from cxr_triage.worklist.events import OrderChanged, PatientUpdated, ReportFinalized, RisEvent
from cxr_triage.worklist.header import PatientId

OrderPriority = Literal["STAT", "HIGH", "ROUTINE"]

_ORDER_TYPES = ("ORM", "OMI", "OMG")
_UPDATES = ("A08", "A31")
_MERGES = ("A40", "A18", "A34", "A47")

# HL7 table 0485, with the words that systems send in its place. The most urgent comes first.
_PRIORITIES: dict[OrderPriority, re.Pattern[str]] = {
    "STAT": re.compile(r"S|STAT|E|EMERGENCY|EMERGENT"),
    "HIGH": re.compile(r"A|ASAP|P|PREOP|C|CALLBACK|U|URGENT|HIGH"),
    "ROUTINE": re.compile(r"R|ROUTINE|PRN|T|T[SMHDWL]\d+|TIMED|NORMAL|MEDIUM|LOW"),
}
# The segment, field and component of each place where a version of HL7 puts the priority.
_PRIORITY_PLACES = (("TQ1", 9, 1), ("ORC", 7, 6), ("OBR", 27, 6), ("OBR", 5, 1))

_CANCELLING_CONTROLS = ("CA", "OC", "CR", "DC", "OD", "DR")
_CANCELLED_STATUSES = ("CA", "DC")
_FINAL_STATUSES = ("F", "C")
"""Final, and a correction of a final report."""
_WITHDRAWN_STATUSES = ("D", "W", "X")
"""Deleted, posted in error, and cancelled."""

_SEXES = {"F": "F", "M": "M", "O": "O", "A": "O", "N": "O", "U": "", NULL: ""}
_NOT_IN_A_NAME = re.compile(r"[\^=\\\x00-\x1f]")
_MAX_TEXT = 256
_MAX_PATIENT_IDS = 32
_FRESH = timedelta(minutes=5)
"""If a message seems to have been sent within this time of now, its zone has been read rightly."""
_FARTHEST_ZONE = timedelta(hours=14)


def events_of(message: Message, settings: ListenerSettings, now: datetime) -> list[RisEvent]:
    """Return what a message changes. One that is sound but is no concern of ours changes nothing."""
    header = message.header
    if not header.text(12).startswith("2."):
        raise MessageError(ErrorCode.UNSUPPORTED_VERSION_ID, "MSH-12 must name a version 2 of HL7, as 2.5.1.")
    if len(message.segments("MSH")) > 1:
        raise MessageError(
            ErrorCode.SEGMENT_SEQUENCE_ERROR, "There is a second MSH. Frame each message alone."
        )
    kind = header.text(9).upper()
    if kind in _ORDER_TYPES:
        return list(_orders(message, settings, _Clock.of(header, settings, now)))
    if kind == "ORU":
        return list(_reports(message, settings, _Clock.of(header, settings, now)))
    if kind == "ADT":
        return list(_patient_updates(message, _Clock.of(header, settings, now)))
    cause = "MSH-9 names a message type that is not taken. Send ORM, OMI, ORU or ADT."
    raise MessageError(ErrorCode.UNSUPPORTED_MESSAGE_TYPE, cause)


@dataclass(frozen=True)
class _Clock:
    """The times of one message."""

    stated_at: datetime
    """MSH-7, in the sender's zone."""
    sent_at: datetime
    """The same in UTC. It is never later than now, or the message would outrank those yet to come."""
    now: datetime
    zone: tzinfo | None
    zone_is_guessed: bool

    @classmethod
    def of(cls, header: Segment, settings: ListenerSettings, now: datetime) -> _Clock:
        zone: tzinfo | None = settings.hl7_time_zone
        stated_at = header.time(7, zone)
        if stated_at is None:
            return cls(now.astimezone(zone), now, now, zone, zone_is_guessed=zone is None)
        # When summer time ends, an hour comes twice. A message of the second must not pass for an old one.
        if (again := header.time(7, zone, fold=1)) and again <= now + _FRESH:
            stated_at = again
        if _has_offset(header, 7):
            zone = stated_at.tzinfo  # An offset in MSH-7 is the default for the whole message.
        is_guessed = zone is None and abs(stated_at - now) > _FRESH
        return cls(stated_at, min(stated_at, now).astimezone(UTC), now, zone, is_guessed)

    def as_stated(self, segment: Segment, number: int) -> datetime:
        """Return a field's time as it is written, or else the message's."""
        return segment.time(number, self.zone) or self.stated_at

    def in_utc(self, stated_at: datetime, *, zone_is_guessed: bool) -> datetime:
        """Return a time that is never after now. A message from the future shows how far a guess is out."""
        ahead = min(self.stated_at - self.sent_at, _FARTHEST_ZONE) if zone_is_guessed else timedelta()
        return min(stated_at.astimezone(UTC) - ahead, self.now)


def _has_offset(segment: Segment, number: int) -> bool:
    return bool(re.search("[+-]", segment.text(number)))


@dataclass
class _Procedure:
    """The segments about one requested procedure: an ORC, an OBR, and what follows them."""

    patient: Segment
    segments: list[Segment]

    def named(self, name: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.name == name]

    def values(self, name: str, number: int, component: int = 1) -> list[str]:
        fields = [field for segment in self.named(name) for field in segment.repetitions(number)]
        return [text for field in fields if (text := field.text(component)) not in ("", NULL)]

    def value(self, name: str, number: int, component: int = 1) -> str:
        return next(iter(self.values(name, number, component)), "")[:_MAX_TEXT]


def _procedures(message: Message) -> list[_Procedure]:
    procedures: list[_Procedure] = []
    patient: Segment | None = None
    current: _Procedure | None = None
    for segment in message.all_segments:
        if segment.name == "PID":
            patient = segment
            current = None
        elif segment.name == "ORC" or (segment.name == "OBR" and (not current or current.named("OBR"))):
            if patient is None:
                raise MessageError(ErrorCode.SEGMENT_SEQUENCE_ERROR, f"No PID comes before {segment.name}.")
            # Several OBRs may follow one ORC, which then holds for each of them.
            shared = current.named("ORC") if current and segment.name == "OBR" else []
            current = _Procedure(patient, [*shared, segment])
            procedures.append(current)
        elif current:
            current.segments.append(segment)
    if not procedures:
        raise MessageError(ErrorCode.SEGMENT_SEQUENCE_ERROR, "The message has neither ORC nor OBR.")
    return procedures


def _by_study(
    procedures: Sequence[_Procedure], settings: ListenerSettings
) -> Iterator[tuple[tuple[PatientId, ...], str, list[_Procedure]]]:
    """Yield each patient and accession number with its procedures, of which there can be several."""
    studies = defaultdict(list)
    for procedure in procedures:
        patient_ids = _patient_ids(procedure.patient, 3, 2)
        for accession_number in _accession_numbers(procedure, settings.hl7_accession_fields):
            studies[patient_ids, accession_number].append(procedure)
    for (patient_ids, accession_number), of_study in studies.items():
        yield patient_ids, accession_number, of_study


def _accession_numbers(procedure: _Procedure, places: Sequence[str]) -> list[str]:
    for place in places:
        name, _, number = place.partition("-")
        if numbers := procedure.values(name, int(number)):
            return list(dict.fromkeys(text[:_MAX_TEXT] for text in numbers))
    raise MessageError(ErrorCode.REQUIRED_FIELD_MISSING, f"No accession number is in {', '.join(places)}.")


def _orders(message: Message, settings: ListenerSettings, clock: _Clock) -> Iterator[OrderChanged]:
    for patient_ids, accession_number, procedures in _by_study(_procedures(message), settings):
        standing = [procedure for procedure in procedures if not _is_cancelled(procedure)]
        first = (standing or procedures)[0]
        yield OrderChanged(
            patient_ids,
            accession_number,
            clock.sent_at,
            priority=_priority(standing),
            cancelled=not standing,
            placer_number=first.value("ORC", 2) or first.value("OBR", 2),
            filler_number=first.value("ORC", 3) or first.value("OBR", 3),
        )


def _is_cancelled(procedure: _Procedure) -> bool:
    control = procedure.value("ORC", 1).upper()
    return control in _CANCELLING_CONTROLS or procedure.value("ORC", 5).upper() in _CANCELLED_STATUSES


def _priority(procedures: Sequence[_Procedure]) -> OrderPriority | None:
    """Return the most urgent priority that any field states. A site's own code is refused, not guessed."""
    codes = [
        (f"{name}-{number}", code)
        for procedure in procedures
        for name, number, component in _PRIORITY_PLACES
        for value in procedure.values(name, number, component)
        for code in value.upper().split()
    ]
    for priority, pattern in _PRIORITIES.items():
        if any(pattern.fullmatch(code) for _, code in codes):
            return priority
    if codes:
        cause = f"{codes[0][0]} holds a priority that is not in HL7 table 0485. Send S, A or R."
        raise MessageError(ErrorCode.TABLE_VALUE_NOT_FOUND, cause)
    return None


def _reports(message: Message, settings: ListenerSettings, clock: _Clock) -> Iterator[ReportFinalized]:
    if message.header.text(3).upper() == APPLICATION:
        return
    theirs = [procedure for procedure in _procedures(message) if not _is_our_result(procedure)]
    for patient_ids, accession_number, procedures in _by_study(theirs, settings):
        if all(map(_is_withdrawn, procedures)):
            yield ReportFinalized(
                patient_ids, accession_number, clock.sent_at, stated_at=clock.stated_at, withdrawn=True
            )
        # If two procedures share the accession number, the one that is not yet final may be the chest.
        elif all(map(_is_final, procedures)):
            requests = [procedure.named("OBR")[0] for procedure in procedures]
            stated_at = max(clock.as_stated(request, 22) for request in requests)
            is_guessed = clock.zone_is_guessed and not _has_offset(requests[0], 22)
            at = clock.in_utc(stated_at, zone_is_guessed=is_guessed)
            reader = _reader(requests[0])
            yield ReportFinalized(patient_ids, accession_number, at, reader, stated_at, is_guessed)


def _is_our_result(procedure: _Procedure) -> bool:
    """Know our own ORU even if an interface engine has rewritten its header and called it final.

    A radiologist's report may quote our observations, but it has one of its own too.
    """
    producers = (observation.text(15).upper() for observation in procedure.named("OBX"))
    only_ours = bool(procedure.named("OBX")) and all(producer == APPLICATION for producer in producers)
    return only_ours or procedure.value("OBR", 3, 2).upper() == APPLICATION


def _is_withdrawn(procedure: _Procedure) -> bool:
    statuses = [status.upper() for status in procedure.values("OBX", 11)]
    is_deleted = bool(statuses) and all(status in _WITHDRAWN_STATUSES for status in statuses)
    return is_deleted or procedure.value("OBR", 25).upper() == "X"


def _is_final(procedure: _Procedure) -> bool:
    # Some systems leave the report's status empty, and give it only for each observation.
    statuses = procedure.values("OBR", 25) or procedure.values("OBX", 11)
    is_report = bool(procedure.named("OBR") and statuses)
    return is_report and all(status.upper() in _FINAL_STATUSES for status in statuses)


def _reader(request: Segment) -> str:
    """Return the name in OBR-32. Its parts belong in subcomponents, but many systems use components."""
    try:
        family = request.text(32, 1, 2)
        given = request.text(32, 1, 3)
        if not family and not request.text(32, 2)[:1].isdigit():
            family = request.text(32, 2)
            given = request.text(32, 3)
        return (f"{given} {family}".strip() or request.text(32))[:_MAX_TEXT]
    except MessageError:  # The report counts without its reader's name.
        return ""


def _patient_updates(message: Message, clock: _Clock) -> Iterator[PatientUpdated]:
    in_event_segment = next((segment.text(1) for segment in message.segments("EVN")), "")
    trigger = (message.header.text(9, 2) or in_event_segment).upper()
    if trigger not in (*_UPDATES, *_MERGES):
        return  # A feed carries every admission and transfer too, and a NAK for each would stall it.
    patients = message.segments("PID")
    merges = message.segments("MRG")
    if not patients:
        raise MessageError(ErrorCode.SEGMENT_SEQUENCE_ERROR, "The message has no PID.")
    if trigger in _MERGES and len(merges) != len(patients):
        raise MessageError(ErrorCode.SEGMENT_SEQUENCE_ERROR, "A merge needs one MRG after each PID.")
    for place, patient in enumerate(patients):
        yield PatientUpdated(
            _patient_ids(patient, 3, 2),
            clock.sent_at,
            name=_name(patient.repetitions(5)),
            birth_date=_birth_date(patient.text(7)),
            sex=_SEXES.get(patient.text(8).upper()),
            merged_ids=_patient_ids(merges[place], 1, 4) if trigger in _MERGES else (),
        )


def _patient_ids(segment: Segment, number: int, older_number: int) -> tuple[PatientId, ...]:
    """Return a patient's numbers, with the medical record number first. Version 2.3 has two such fields."""
    fields = [*segment.repetitions(number), *segment.repetitions(older_number)]
    fields = [field for field in fields if field.text() not in ("", NULL)]
    if not fields:
        cause = f"{segment.name}-{number} holds no patient identifier."
        raise MessageError(ErrorCode.REQUIRED_FIELD_MISSING, cause)
    fields.sort(key=lambda field: field.text(5).upper() not in ("MR", "MRN", "PI"))
    ids = (PatientId(id=field.text()[:_MAX_TEXT], issuer=field.text(4)[:_MAX_TEXT]) for field in fields)
    return tuple(dict.fromkeys(ids))[:_MAX_PATIENT_IDS]


def _name(names: Sequence[Field]) -> str | None:
    """Return the legal name in DICOM's form, with its ideographic and phonetic spellings if it has them."""
    if not names:
        return None
    legal = [name for name in names if name.text(7).upper() == "L"] or names
    spellings: dict[str, str] = {}
    for name in legal:
        # HL7 has the suffix before the prefix, and DICOM has it after.
        parts = (name.text(component) for component in (1, 2, 3, 5, 4))
        cleaned = ("" if part == NULL else _NOT_IN_A_NAME.sub(" ", part) for part in parts)
        script = name.text(8).upper()
        spellings.setdefault(script if script in ("I", "P") else "A", "^".join(cleaned).rstrip("^"))
    text = "=".join(spellings.get(script, "") for script in "AIP").rstrip("=")[:_MAX_TEXT]
    return text or ("" if names[0].text() == NULL else None)


def _birth_date(text: str) -> date | Literal[""] | None:
    if text == NULL:
        return ""
    if re.fullmatch(r"(\d{4}(\d\d)?)?", text):  # A year or a month alone is no date that DICOM can hold.
        return None
    try:
        return date(int(text[:4]), int(text[4:6]), int(text[6:8]))
    except ValueError:
        raise MessageError(ErrorCode.DATA_TYPE_ERROR, "PID-7 is not a date of the form YYYYMMDD.") from None
