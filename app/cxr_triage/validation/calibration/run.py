"""What `calibrate` does: gather scored films or readers' verdicts, search, and write a better bundle."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import JsonValue

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import NORMAL, OPACITY, Manifest
from cxr_triage.validation.calibration.judgement import SICK, missed
from cxr_triage.validation.calibration.search import Aims, Outcome
from cxr_triage.validation.calibration.tuning import FOLDS
from cxr_triage.validation.card import summaries_in
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import ABNORMAL
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.publishing import publish
from cxr_triage.validation.scoring import ScoredFilm, assessed
from cxr_triage.validation.seen import SeenFilms, digest_features, union
from cxr_triage.validation.statistics import Z, proportion

if TYPE_CHECKING:
    from cxr_triage.validation.monitoring.verdicts import Verdict

_WANTED_REACH = 0.05
"""The share of sick films that are missed counts as known when its interval reaches no further than this."""


def check_offsets(manifest: Manifest, aims: Aims) -> None:
    """Refuse an offset for a class that the model lacks."""
    if unknown := aims.offsets.keys() - set(manifest.labels):
        known = ", ".join(manifest.labels)
        raise SetupError("unknown_label", f"There is no label {min(unknown)} to offset. Choose: {known}.")


def usable_films(
    base: Bundle, films: Sequence[ScoredFilm], *, include_seen: bool
) -> tuple[list[ScoredFilm], list[str]]:
    """Leave out the films that the model refuses or has learned from, and say how many those are.

    A model scores its own training films too well, so thresholds from them would miss new sick films.
    """
    learned = frozenset() if include_seen else SeenFilms.of(base).learned
    answered = assessed(films)
    usable = [film for film in answered if learned.isdisjoint(film.digests)]
    notes = []
    if refusals := Counter(film.refusal for film in films if film.refusal):
        causes = ", ".join(f"{count} {code}" for code, count in refusals.items())
        notes.append(f"Left out {refusals.total()} films that the model refuses: {causes}.")
    if len(usable) < len(answered):
        advice = "Start from the bundle that it was made from, or add --include-seen"
        notes.append(
            f"Left out {len(answered) - len(usable)} films that the model has learned from. {advice}."
        )
    return usable, notes


def films_of_verdicts(verdicts: Sequence[Verdict], base: Bundle) -> list[ScoredFilm]:
    """Turn readers' verdicts into scored films, which have no files. Their station is their site."""
    films = []
    for number, verdict in enumerate(verdicts):
        label = ABNORMAL if verdict.abnormal else NORMAL
        site = verdict.station
        record = Record(
            Path(str(number)), label, "", site=site, group=verdict.group, findings=verdict.findings
        )
        outputs = {"features": verdict.features}
        if base.manifest.format == 1:
            outputs["logits"] = _logits_for(verdict.probabilities[OPACITY], base.manifest)
        warnings = () if verdict.can_be_routine else ("warned",)
        digests = digest_features(verdict.features)
        film = ScoredFilm(
            record, outputs=outputs, involved=verdict.involved, warnings=warnings, digests=digests
        )
        films.append(film.under(base))
    return films


def precision_note(outcome: Outcome, manifest: Manifest, sensitivity: float) -> list[str]:
    """Say how many more sick films it takes to know the share that is missed, if it is not known yet."""
    sick = missed(outcome.before, outcome.after, manifest).get(SICK)
    if sick is None:
        return []
    share = proportion(sick.after)
    if share.high - share.value <= _WANTED_REACH:
        return []
    rate = max(share.value, 1 - sensitivity)
    upper = min(rate + _WANTED_REACH, 0.99)
    more = max(math.ceil(Z**2 * upper * (1 - upper) / _WANTED_REACH**2) - sick.films, 10)
    return [
        f"As many as {share.high:.0%} of sick films may be missed. About {more} more sick films would settle "
        f"that to within {_WANTED_REACH * 100:.0f} points."
    ]


def write_calibrated(
    base: Bundle, outcome: Outcome, out: Path, *, data: str, aims: Aims, version: str | None, overwrite: bool
) -> Bundle:
    """Write the bundle that the search found. `data` says in words which films it was fitted to."""
    assert outcome.bundle is not None
    fitted = outcome.bundle.manifest
    summary = Summary.of(outcome.after, fitted, data=f"{data}, cross-validated in {FOLDS} folds")
    summary = summary.model_copy(update={"by": {}, "seen": 0, "version": fitted.version.partition("+")[0]})
    how: dict[str, JsonValue] = {
        "from_version": base.manifest.version,
        "data": data,
        "films": dict(Counter(film.record.label for film in outcome.before)),
        "sensitivity": aims.sensitivity,
        "added_offsets": dict(aims.offsets),
        "notes": " ".join(outcome.notes),
    }
    stale = summaries_in(fitted)  # They were measured with the old thresholds.
    figures = {name: entry for name, entry in fitted.figures.items() if name not in stale}
    figures[summary.data] = summary.model_dump()
    manifest = fitted.model_copy(
        update={"training": {**fitted.training, "calibration": how}, "figures": figures}
    )

    digests = union(film.digests for film in outcome.before)
    heads = outcome.bundle.heads
    seen = SeenFilms.of(base)
    seen |= SeenFilms(tuned=digests) if np.array_equal(heads, base.heads) else SeenFilms(learned=digests)
    return publish(base, out, seen=seen, version=version, manifest=manifest, heads=heads, overwrite=overwrite)


def _logits_for(abnormal: float, manifest: Manifest) -> np.ndarray:
    """Return class logits that give a format-1 bundle this probability of opacity, which is all it kept."""
    probabilities = np.zeros(len(manifest.labels))
    normal = manifest.labels.index(NORMAL)
    probabilities[normal] = 1 - abnormal
    probabilities[normal - 1] = abnormal
    offsets = [manifest.calibration.offsets.get(label, 0) for label in manifest.labels]
    return np.asarray(
        (np.log(probabilities + 1e-12) - offsets) * manifest.calibration.temperature, np.float32
    )
