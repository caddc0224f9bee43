"""The steps of `rules.apply` for an instance, a correction of one, and its rejection."""

from datetime import datetime

from cxr_triage.worklist.events import Event, InstanceMoved, InstanceReceived, InstancesRejected
from cxr_triage.worklist.header import InstanceHeader, Patient, highest_request
from cxr_triage.worklist.outcome import Outcome
from cxr_triage.worklist.ranking import as_ordered
from cxr_triage.worklist.study import Instance, SentResult, Study

FAULT = "internal_error"
"""The cause of a film on which the service itself failed. Its sender is asked for it again."""

_SAME_URGENCY = 0.01
"""Two processors may round one model's answer differently, by less than this."""


def receive(study: Study, event: InstanceReceived, now: datetime) -> Study:
    """Add an instance, or put it in the place of its earlier version."""
    header = event.header
    uid = header.sop_instance_uid
    if is_rejected(study, event):
        return study.replace(rejected=study.rejected | {uid: _fingerprint(header, event.outcome)})

    earlier = study.instances.get(uid)
    if earlier is None:
        instance = Instance(
            header=header,
            outcome=event.outcome,
            received_at=event.first_received_at or now,
            refiled_at=now if event.moved_from else None,
        )
        study = _meet(study, header.patient)
    else:
        outcome = earlier.outcome if _tells_the_same(event.outcome, earlier.outcome) else event.outcome
        if header.replace(station=earlier.header.station) == earlier.header:
            header = earlier.header  # It has only come by another way.
        refiled_at = earlier.refiled_at if outcome.digest == earlier.outcome.digest else now
        instance = earlier.replace(header=header, outcome=outcome, refiled_at=refiled_at)
        study = _correct(study, earlier.header, header)
    return study.replace(
        instances=study.instances | {uid: instance},
        rejected={other: known for other, known in study.rejected.items() if other != uid},
        moved=tuple(other for other in study.moved if other != uid),
        tagged_priority=highest_request((study.tagged_priority, header.requested_priority)),
    )


def is_rejected(study: Study, event: InstanceReceived) -> bool:
    """Say whether a rejection note covers an instance that a PACS sends again, or sends after the note.

    With other pixels, another accession number or another name it is a corrected film, and counts.
    """
    rejected = study.rejected.get(event.header.sop_instance_uid)
    return rejected in ("", _fingerprint(event.header, event.outcome))


def reject(study: Study, event: InstancesRejected) -> Study:
    """Withdraw the instances that a rejection note names, and keep them out if they come again or late."""
    rejected = dict(study.rejected)
    for uid in event.sop_instance_uids:
        if uid in study.instances:
            instance = study.instances[uid]
            # An assessed film has no digest if schema 0001 stored it.
            is_unknown = instance.outcome.assessment and not instance.outcome.digest
            rejected[uid] = "" if is_unknown else _fingerprint(instance.header, instance.outcome)
        elif uid not in study.moved:
            rejected.setdefault(uid, "")
    return _without(study, *rejected).replace(rejected=rejected)


def move_out(study: Study, event: InstanceMoved) -> Study:
    """Withdraw an instance that belongs elsewhere. A priority that only its header asked for goes with it."""
    study = _without(study, event.sop_instance_uid)
    asked = highest_request(instance.header.requested_priority for instance in study.instances.values())
    return study.replace(moved=(*study.moved, event.sop_instance_uid), tagged_priority=asked)


def with_accession_number(study: Study) -> Study:
    """Keep a study's accession number while any instance has it, and otherwise take the newest one's."""
    by_age = sorted(study.instances.values(), key=lambda instance: instance.received_at)
    numbers = [instance.header.accession_number for instance in by_age if instance.header.accession_number]
    if not numbers or study.accession_number in numbers:
        return study
    return study.replace(accession_number=numbers[-1])


def refile(study: Study, now: datetime) -> Study:
    """Note that a study's instances have only now come under its accession number."""
    refiled = {uid: instance.replace(refiled_at=now) for uid, instance in study.instances.items()}
    return study.replace(instances=refiled)


def complete_migrated(study: Study, event: Event) -> Study:
    """Fill in what schema 0001 did not keep of an instance, from an event that knows it.

    Without this a repeat would pass for a correction, and a correction could not name the result that it
    replaces or withdraws, whose UIDs derive from the film's series and class.
    """
    match event:
        case InstanceReceived():
            return _complete(study, event.header, event.outcome.digest)
        case InstanceMoved(arrival=InstanceReceived() as arrival):
            return _complete(study, arrival.header, arrival.outcome.digest)
        case InstancesRejected():
            for film in event.evidence:
                study = _complete(study, event.header.replace(**vars(film)), "")
    return study


def _complete(study: Study, header: InstanceHeader, digest: str) -> Study:
    instance = study.instances.get(header.sop_instance_uid)
    if instance is None or not instance.migrated:
        return study
    stored = instance.header
    is_same_patient = header.patient.id == stored.patient.id
    patient = header.patient.replace(name=stored.patient.name) if is_same_patient else stored.patient
    header = header.for_patient(patient).for_accession_number(stored.accession_number)
    instance = instance.replace(
        header=header.replace(study_uid=stored.study_uid),
        outcome=instance.outcome.replace(digest=digest),
        migrated=False,
    )
    instance = instance.replace(sent=instance.sent or _sent_before_migration(study, instance))
    return study.replace(
        instances=study.instances | {header.sop_instance_uid: instance},
        patient=patient if study.patient == stored.patient else study.patient,
    )


def _sent_before_migration(study: Study, instance: Instance) -> SentResult | None:
    assessment = instance.outcome.assessment
    if assessment is None:
        return None
    header = instance.header
    priority, _ = as_ordered(assessment.priority, "", study.tagged_priority)
    film = (study.study_uid, header.series_uid, header.sop_class_uid, header.sop_instance_uid)
    model = (assessment.model.name, assessment.model.version)
    seed = "\n".join((*film, header.patient.id, *model, priority, *assessment.probabilities))
    return SentResult(
        uid_seed=seed, created_at=instance.received_at, header=header, kinds=("report", "overlay")
    )


def _fingerprint(header: InstanceHeader, outcome: Outcome) -> str:
    return f"{outcome.digest} {header.accession_number} {header.patient.name}"


def _tells_the_same(new: Outcome, old: Outcome) -> bool:
    if new.digest != old.digest:
        return False
    if new.cause == FAULT and new.digest:
        return True  # The film is the same, so what is known of it still holds.
    if not (new.assessment and old.assessment):
        return (new.cause, new.excluded) == (old.cause, old.excluded)
    first = old.assessment
    second = new.assessment
    return (
        (first.model, first.priority, first.present) == (second.model, second.priority, second.present)
        and first.warnings == second.warnings
        and abs(first.urgency - second.urgency) < _SAME_URGENCY
    )


def _meet(study: Study, patient: Patient) -> Study:
    """Take the patient's details from a new instance, unless they are ones that have been corrected."""
    if study.is_outdated(patient):
        return study
    return study.replace(patient=_filled_in(patient, study.patient))


def _correct(study: Study, old: InstanceHeader, new: InstanceHeader) -> Study:
    """Take what a correction changes for the whole study, since a PACS corrects one instance at a time."""
    if new.patient != old.patient:
        former = dict.fromkeys((*study.former_patients, old.patient))
        former.pop(new.patient, None)
        # After a merge the header may still have the number that has gone.
        is_merged = new.patient.id != study.patient.id
        patient = (
            new.patient.replace(id=study.patient.id, issuer=study.patient.issuer)
            if is_merged
            else new.patient
        )
        study = study.replace(patient=patient, former_patients=tuple(former))
    if new.accession_number and new.accession_number != old.accession_number:
        study = study.replace(accession_number=new.accession_number)
    return study


def _filled_in(patient: Patient, known: Patient) -> Patient:
    """A dose report or a presentation state often leaves out details that the films have."""
    return known.replace(**{name: value for name, value in vars(patient).items() if value})


def _without(study: Study, *uids: str) -> Study:
    kept = {uid: instance for uid, instance in study.instances.items() if uid not in uids}
    return study.replace(instances=kept)
