"""From a study's films to its place in the queue. Pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

from cxr_triage.worklist.records import Rank, Requested

_ORDERED: dict[Requested | None, Rank] = {"STAT": Rank.STAT, "HIGH": Rank.URGENT, None: Rank.ROUTINE}
_BY_WHAT_IT_TELLS = (Rank.NOT_ASSESSED, Rank.ASIDE, Rank.ROUTINE, Rank.URGENT, Rank.STAT)


class Standing(NamedTuple):
    """A film's or a study's."""

    rank: int
    urgency: float | None
    label: str | None
    cause: str | None
    reason: str
    prior: bool


def standing_of(films: Sequence[Standing], requested: Requested | None) -> Standing:
    """The most urgent film's. One that may be frontal but was not assessed comes before a routine one."""
    frontal = [film for film in films if film.rank != Rank.ASIDE] or films
    lead = min(frontal, key=lambda film: (film.rank, -(film.urgency or 0)))
    rank = Rank.NOT_ASSESSED if lead.rank == Rank.ASIDE else Rank(lead.rank)
    rank, reason = as_ordered(rank, lead.reason, requested)
    return lead._replace(rank=rank, reason=reason, prior=all(film.prior for film in frontal))


def as_ordered(rank: Rank, reason: str, requested: Requested | None) -> tuple[Rank, str]:
    """Raised to the priority that the order asks for."""
    if _ORDERED[requested] < rank:
        return _ORDERED[requested], f"Ordered as {requested}. {reason}"
    return rank, reason


def highest(*requests: Requested | None) -> Requested | None:
    return min(requests, key=_ORDERED.__getitem__)


def supersedes(new: Rank, old: Rank) -> bool:
    """Whether a film sent again tells more than before: it can be read now, or it is more urgent."""
    return _BY_WHAT_IT_TELLS.index(new) > _BY_WHAT_IT_TELLS.index(old)


def tier_of(rank: int, *, prior: bool) -> int:
    """The queue is sorted by tier, then by waiting time. An overdue study moves up to the urgent tier."""
    return rank + len(Rank) if prior else rank
