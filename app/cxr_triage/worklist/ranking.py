"""A study's priority and its place in the queue. These are pure functions of its state."""

from datetime import date, datetime, timedelta

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.header import RequestedPriority, highest_request
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.study import Instance, PriorCause, Study, TriageSummary

FOR_PROCESSING = "for_processing"
"""The cause of a detector's raw image, which is not assessed."""

EXCLUDED_RANK = 4
"""An excluded instance is stored with this in place of a priority's rank."""
PRIOR_TIER = 5
"""A prior's tier is this plus the rank of its priority."""
WITHDRAWN_TIER = 10

_ORDERED = {"STAT": Priority.STAT, "HIGH": Priority.URGENT, None: Priority.ROUTINE}
_OLD_AFTER_DAYS = 3
# A study is passed over only for a sicker one of its group that arrived at most this long after it.
_STAT_OVERTAKE = timedelta(minutes=30)
_OVERTAKE = timedelta(hours=4)
_UNKNOWN_URGENCY = 0.5


def summarise(study: Study) -> TriageSummary:
    """Give a study the priority of its most urgent film, raised to what its order asks for.

    A film that may be frontal but was not assessed comes before a routine one.
    """
    if study.withdrawn:
        return TriageSummary()
    films = sorted(_films(study), key=_reading_order)
    leading = films[0] if films else min(study.instances.values(), key=_most_telling)
    outcome = leading.outcome
    requested = _requested(study)
    priority, reason = as_ordered(outcome.priority, outcome.reason, requested)
    return TriageSummary(
        priority=priority,
        reason=reason,
        urgency=outcome.urgency,
        label=outcome.assessment.label if outcome.assessment else None,
        cause=outcome.cause,
        requested_priority=requested,
        leading_uid=leading.header.sop_instance_uid,
        film_uids=tuple(film.header.sop_instance_uid for film in films),
    )


def as_ordered(priority: Priority, reason: str, requested: RequestedPriority | None) -> tuple[Priority, str]:
    """Raise a priority to the one that the order asks for, and say so in the reason."""
    ordered = _ORDERED[requested]
    if ordered.rank < priority.rank:
        return ordered, f"Ordered as {requested}. {reason}"
    return priority, reason


def priority_of_rank(rank: int) -> Priority:
    """Return the priority that a stored rank stands for."""
    return list(Priority)[rank]


def was_old(study: Study, settings: WorklistSettings) -> bool:
    """Say whether every film of a study was already days old when it arrived."""
    days = settings.prior_after_days or _OLD_AFTER_DAYS
    films = [study.instances[uid] for uid in study.triage.film_uids or study.instances]
    return bool(films) and all(_is_old(film.header.taken_on, film.received_at, days) for film in films)


def _is_old(taken_on: date | None, received_at: datetime, days: int) -> bool:
    """Say whether a film was more than this many days old on arrival. One with no date is current."""
    return taken_on is not None and (received_at.date() - taken_on).days > days


def prior_cause(study: Study, latest: date | None, settings: WorklistSettings) -> PriorCause | None:
    """Say why a study is a prior, if it is one.

    `latest` is the latest date among the patient's other studies. An old date proves nothing alone, since
    clocks are wrong more often than patients come back. Not even a newer study demotes a stat one.
    """
    taken_on = study.taken_on
    order = study.order
    is_awaited = order is not None and (order.priority is not None or order.report is None)
    if taken_on is None or is_awaited or not was_old(study, settings):
        return None
    if latest and latest > taken_on and study.triage.priority is not Priority.STAT:
        return PriorCause.NEWER_STUDY
    return PriorCause.DATE if settings.prior_after_days else None


def tier_of(study: Study, now: datetime, settings: WorklistSettings) -> int:
    """Return a study's group in the queue."""
    priority = study.triage.priority
    if study.withdrawn:
        return WITHDRAWN_TIER
    if study.prior:
        return PRIOR_TIER + priority.rank
    return priority.rank if study.reading else waiting_tier(priority, study.waiting_since, now, settings)


def waiting_tier(
    priority: Priority, waiting_since: datetime, now: datetime, settings: WorklistSettings
) -> int:
    """Return the group of a current, unread study. If overdue it joins the urgent, and never the stat."""
    is_overdue = waiting_since < overdue_before(now, settings)
    return min(priority.rank, Priority.URGENT.rank) if is_overdue else priority.rank


def overdue_before(now: datetime, settings: WorklistSettings) -> datetime:
    """Return the moment such that whatever has waited since before it is overdue."""
    return now - timedelta(hours=settings.max_wait_hours)


def turn_at(
    priority: Priority, urgency: float | None, waiting_since: datetime, settings: WorklistSettings
) -> datetime:
    """Return the key that sorts a study within its group: its arrival, put off for the less sick.

    It does not change as time passes, so it can be indexed.
    """
    longest = _STAT_OVERTAKE if priority is Priority.STAT else _OVERTAKE
    longest = min(longest, timedelta(hours=settings.max_wait_hours))
    return waiting_since + longest * (1 - (_UNKNOWN_URGENCY if urgency is None else urgency))


def _films(study: Study) -> list[Instance]:
    """List the instances that may be frontal chest films, without raw images that have a finished twin."""
    instances = study.instances.values()
    raw = [instance for instance in instances if instance.outcome.cause == FOR_PROCESSING]
    others = [instance for instance in instances if instance.outcome.cause != FOR_PROCESSING]
    films = [instance for instance in others if not instance.outcome.excluded]
    # Twins seldom name each other, so they are counted. An excluded lateral is a finished picture too.
    finished = sum(1 for instance in others if instance.outcome.digest or not instance.outcome.excluded)
    frontal = sum(1 for instance in raw if instance.header.view_position in ("AP", "PA"))
    return films if films and finished >= len(raw) and len(films) >= frontal else films + raw


def _reading_order(instance: Instance) -> tuple[int, float, datetime, str]:
    outcome = instance.outcome
    return (
        outcome.priority.rank,
        -(outcome.urgency or 0),
        instance.received_at,
        instance.header.sop_instance_uid,
    )


def _most_telling(instance: Instance) -> tuple[bool, datetime, str]:
    """Of excluded instances, a radiograph says more about its study than a dose report does."""
    return not instance.outcome.digest, instance.received_at, instance.header.sop_instance_uid


def _requested(study: Study) -> RequestedPriority | None:
    if study.order is None:
        return study.tagged_priority
    if study.order.lowered:
        return study.order.priority
    return highest_request((study.order.priority, study.tagged_priority))
