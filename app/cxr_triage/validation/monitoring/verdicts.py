"""The readers' verdicts as `calibrate` takes them, so that a site has no films to collect."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from cxr_triage.inference.bundle import WEIGHTS, Bundle
from cxr_triage.triage.findings import finding_probabilities
from cxr_triage.triage.wording import MIRRORED
from cxr_triage.validation.monitoring.counts import History
from cxr_triage.validation.monitoring.record import FEATURE_TYPE, Result, entries_of, features

_STUDIES_A_QUERY = 500


@dataclass(frozen=True)
class Verdict:
    """What a reader made of one study, and what the model saw in its most urgent film."""

    group: str
    """Studies that are known to be of one patient share it."""
    station: str
    features: NDArray[np.float32]
    involved: float
    probabilities: dict[str, float]
    """By finding."""
    can_be_routine: bool
    """No warning, such as that of a child's film, keeps it from being routine."""
    findings: dict[str, bool]
    """Whether each was there. One that is left out is unknown, and `other` is anything not looked for."""
    abnormal: bool


def load_verdicts(engine: sa.Engine, bundle: Bundle) -> list[Verdict]:
    """Return one verdict for each study that has one, with `bundle`'s scores for its most urgent film.

    Verdicts that were given under another version count too if it had the same weights, as a calibrated
    bundle does, since the kept features then give this bundle's scores.
    """
    same_weights = features.c.encoder == bundle.manifest.checksums[WEIGHTS]
    verdicts = []
    with engine.connect() as connection:
        listed = sa.select(features.c.study).where(same_weights).distinct().order_by(features.c.study)
        studies = iter(connection.scalars(listed).all())
        while batch := list(islice(studies, _STUDIES_A_QUERY)):
            rows = connection.execute(features.select().where(same_weights, features.c.study.in_(batch)))
            kept = {row.film: row.features for row in rows}
            for entries in entries_of(connection, batch).values():
                if verdict := _verdict(History.of(entries.values()), kept, bundle):
                    verdicts.append(verdict)
    return verdicts


def _verdict(history: History, kept: dict[str, bytes], bundle: Bundle) -> Verdict | None:
    truth = history.truth
    if truth is None or history.reading is None:
        return None
    film = history.judged[0]
    # The features of a film that was replaced after the reading may not be those that the reader judged.
    if film.film not in kept or history.films[film.film] != film:
        return None
    vector = np.frombuffer(kept[film.film], FEATURE_TYPE).astype(np.float32)
    if bundle.manifest.findings:
        probabilities = finding_probabilities(bundle, {"features": vector})
    elif film.result.model == Result.name_of(bundle.manifest):  # Format 1 has no heads to score with.
        probabilities = {
            spec.name: film.result.probabilities[spec.name] for spec in bundle.manifest.looks_for
        }
    else:
        return None
    return Verdict(
        probabilities=probabilities,
        involved=film.result.involved or 0,
        can_be_routine=set(film.result.warnings) <= {MIRRORED.code},
        abnormal=any(truth.values()),
        findings=history.confirmed,
        group=history.reading.patient or film.study,
        station=film.station,
        features=vector,
    )
