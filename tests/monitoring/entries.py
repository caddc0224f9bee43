"""Entries of the monitoring record, made without any film."""

from datetime import UTC, datetime

from cxr_triage.triage.priority import Priority
from cxr_triage.validation.monitoring.record import CandidateEntry, FilmEntry, ReadingEntry, Result, append

MONDAY = datetime(2024, 1, 1, tzinfo=UTC)
"""Entries fall in this week unless they are given a time."""


def result(priority="routine", *present, model="live 1"):
    """Return a model's result that shows these findings."""
    if priority == "not_assessed":
        return Result(model=model, priority=priority, refusal="not_chest")
    probabilities = {name: 0.9 if name in present else 0.1 for name in ("opacity", "effusion")}
    return Result(model=model, priority=priority, urgency=0.5, probabilities=probabilities, present=present)


def film(study, priority="routine", *present, model="live 1", **fields):
    """Return the entry of a study's first film, unless `film` names another."""
    defaults = {
        "film": f"{study}/1",
        "at": MONDAY,
        "station": "XR1",
        "maker": "Acme",
        "view": "PA",
        "age_band": "40-64",
        "shadow": False,
        "prior": False,
        "excluded": False,
    }
    return FilmEntry(study=study, result=result(priority, *present, model=model), **defaults | fields)


def reading(study, agrees=True, findings=None, *, priority=Priority.ROUTINE, seconds=600):
    """Return the entry of a reading."""
    return ReadingEntry(
        study=study, at=MONDAY, priority=priority, seconds=seconds, agrees=agrees, findings=findings
    )


def candidate(study, priority="routine", *present):
    """Return the candidate's entry for a study's first film."""
    seen = result(priority, *present, model="next 2")
    return CandidateEntry(study=study, film=f"{study}/1", at=MONDAY, result=seen)


def write(engine, *entries):
    """Commit entries to the record."""
    with engine.begin() as connection:
        for entry in entries:
            append(connection, entry)


def scanner(random, films, *, shift=0.0, **fields):
    """Return films whose picture statistics are standard normal, with their greys raised by `shift`."""
    offset = [shift] * 5 + [0] * 4
    return [film(random.bytes(8).hex(), picture=tuple(random.normal(offset)), **fields) for _ in range(films)]
