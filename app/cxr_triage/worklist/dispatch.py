"""Which messages a change to a study calls for.

No event says what to send. What would be said of the study and of each film is compared before and after,
so a correction of any kind reaches every destination, and a repeat reaches none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.message import Action, OutboxMessage, Scope, StudySnapshot, Subscription
from cxr_triage.worklist.outcome import Outcome
from cxr_triage.worklist.ranking import FOR_PROCESSING, as_ordered
from cxr_triage.worklist.study import SentResult, Study

WHOLE_STUDY = ""
"""The subject of a message about a study. That of any other is its film's SOP Instance UID."""

_HOLD = timedelta(seconds=5)
"""A lateral or a raw image often comes just before its frontal film, so its "not assessed" waits."""
_HOLD_MARGIN = timedelta(seconds=1)

_REPEATED_FIELDS = (
    "patient",
    "accession_number",
    "series_uid",
    "sop_class_uid",
    "sop_instance_uid",
    "study_number",
    "study_description",
    "study_date",
    "study_time",
    "referring_physician",
)


@dataclass(frozen=True)
class Outgoing:
    """A message, with what the outbox needs to queue it."""

    message: OutboxMessage
    subject: str
    subscription: Subscription
    due_at: datetime


@dataclass(frozen=True)
class Statement:
    """What is said of one subject. Two are equal if a destination need not hear of the difference."""

    header: InstanceHeader = field(compare=False)
    outcome: Outcome
    priority: Priority
    reason: str
    facts: tuple[object, ...]

    @property
    def provisional(self) -> bool:
        """Say whether it is of an image that a finished frontal film is likely to follow."""
        return self.outcome.excluded or self.outcome.cause == FOR_PROCESSING


def statements_of(study: Study) -> dict[str, Statement]:
    """Return what is said of a study and of each of its films, by subject."""
    leading = study.leading
    if leading is None:
        return {}
    triage = study.triage
    # A study with nothing but a lateral still gets a result, or the PACS would show it as it does a routine
    # one. A CT that was sent by mistake gets none.
    alone = [leading.header.sop_instance_uid] if leading.outcome.digest else []
    statements = {}
    for uid in triage.film_uids or alone:
        outcome = study.instances[uid].outcome
        header = study.header_of(study.instances[uid])
        priority, reason = as_ordered(outcome.priority, outcome.reason, triage.requested_priority)
        statements[uid] = Statement(header, outcome, priority, reason, _repeated(header))
    header = leading.header.for_patient(study.patient).for_accession_number(study.accession_number)
    flags = (triage.film_uids, triage.requested_priority, study.prior is None, study.patient_conflict)
    statements[WHOLE_STUDY] = Statement(
        header, leading.outcome, triage.priority, triage.reason, (*_repeated(header), *flags)
    )
    return statements


class Dispatch:
    """Gathers the messages for one change, and notes in the study what has been sent."""

    def __init__(self, study: Study, subscriptions: Sequence[Subscription], now: datetime) -> None:
        self.study = study
        self.outgoing: list[Outgoing] = []
        self.dropped: dict[str, datetime] = {}
        """The held messages that are no longer to be sent: when each subject's were due."""
        self._subscriptions = subscriptions
        self._now = now

    def compare(self, before: Study, old: dict[str, Statement], new: dict[str, Statement], why: str) -> None:
        """Add a message for each subject that has changed. `why` is the reason for any withdrawal."""
        for subject in old | new:
            was = old.get(subject)
            now = new.get(subject)
            if was == now:
                continue
            holder = before if subject == WHOLE_STUDY else before.instances.get(subject)
            sent = holder.sent if holder else None
            if not sent and was and now and (was.priority, was.outcome) == (now.priority, now.outcome):
                continue  # It came while nothing was being sent, so there is nothing to correct.
            if sent and sent.held_until and self._now < sent.held_until - _HOLD_MARGIN:
                self.dropped[subject] = sent.held_until
                sent = None
            if was and sent and subject == WHOLE_STUDY and now and _is_refiled(sent, now):
                # A RIS files a result by its accession number, so a replacement would leave the old one.
                self._announce(subject, sent, was, None, "The study has another accession number.")
                sent = None
            self._note(subject, self._announce(subject, sent, was, now, why))

    def _announce(
        self, subject: str, sent: SentResult | None, was: Statement | None, now: Statement | None, why: str
    ) -> SentResult | None:
        study = self.study
        seed = "\n".join((study.id, subject, str(study.revision), self._now.isoformat()))
        is_held = now is not None and now.provisional and sent is None
        due_at = self._now + _HOLD if is_held else self._now
        kinds = []
        for subscription, action in self._actions(subject, sent, now):
            said = was if action is Action.WITHDRAWAL else now
            assert said, "Only what has been said is withdrawn."
            message = self._message(subscription, action, said, seed)
            if action is Action.WITHDRAWAL:
                assert sent, "Only what has been sent is withdrawn."
                message = message.replace(uid_seed=f"{seed}\nwithdrawal", header=sent.header, reason=why)
            else:
                kinds.append(subscription.kind)
            message = message.replace(replaces=None if action is Action.NEW else sent)
            self.outgoing.append(Outgoing(message, subject, subscription, due_at))
        if now is None or not kinds:
            return None
        findings = now.outcome.assessment.findings if now.outcome.assessment else ()
        return SentResult(
            uid_seed=seed,
            created_at=self._now,
            header=now.header,
            kinds=tuple(kinds),
            findings=tuple(finding.name for finding in findings),
            held_until=due_at if is_held else None,
        )

    def _actions(
        self, subject: str, sent: SentResult | None, now: Statement | None
    ) -> Iterator[tuple[Subscription, Action]]:
        scope = Scope.STUDY if subject == WHOLE_STUDY else Scope.FILM
        for subscription in self._subscriptions:
            if subscription.scope is not scope:
                continue
            hears_of_all = Action.NEW not in subscription.actions
            was_told = sent is not None and (hears_of_all or subscription.kind in sent.kinds)
            if now and (now.outcome.assessment or not subscription.needs_picture):
                action = Action.REPLACEMENT if was_told else Action.NEW
            elif was_told:
                action = Action.WITHDRAWAL
            else:
                continue
            if action in subscription.actions:
                yield subscription, action

    def _message(
        self, subscription: Subscription, action: Action, said: Statement, seed: str
    ) -> OutboxMessage:
        assessment = said.outcome.assessment
        if assessment and not subscription.needs_picture:
            assessment = assessment.without_maps()
        snapshot = StudySnapshot.of(self.study)
        if self.study.withdrawn:
            snapshot = snapshot.replace(priority=said.priority)
        return OutboxMessage(
            kind=subscription.kind,
            action=action,
            uid_seed=seed,
            created_at=self._now,
            study=snapshot,
            header=said.header,
            priority=said.priority,
            reason=said.reason,
            cause=said.outcome.cause,
            assessment=assessment,
            orientation=said.outcome.orientation,
        )

    def _note(self, subject: str, sent: SentResult | None) -> None:
        study = self.study
        if subject == WHOLE_STUDY:
            self.study = study.replace(sent=sent)
        elif subject in study.instances:
            instance = study.instances[subject].replace(sent=sent)
            self.study = study.replace(instances=study.instances | {subject: instance})


def _repeated(header: InstanceHeader) -> tuple[object, ...]:
    return tuple(getattr(header, name) for name in _REPEATED_FIELDS)


def _is_refiled(sent: SentResult, now: Statement) -> bool:
    return sent.header.accession_number not in ("", now.header.accession_number)
