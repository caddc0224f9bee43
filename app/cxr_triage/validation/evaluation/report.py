"""The files of an evaluation that hold films: one HTML page that needs no other file, and one row a film."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cxr_triage.imaging import data_url
from cxr_triage.inference.manifest import Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation import statistics
from cxr_triage.validation.catalog.labels import is_disease, right_answers
from cxr_triage.validation.catalog.pixels import read_film
from cxr_triage.validation.evaluation.metrics import confidence_points, roc_points
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.evaluation.tables import METHOD, provenance, tables_of
from cxr_triage.validation.reporting.html import Plot, Series, render
from cxr_triage.validation.reporting.tables import Table, write_csv
from cxr_triage.validation.scoring import ScoredFilm, Scorer, assessed

_ERRORS_SHOWN = 8


class _Picture(NamedTuple):
    url: str
    caption: str


def report(summary: Summary, films: Sequence[ScoredFilm], scorer: Scorer) -> str:
    """Return the page with every table, the plots, overlays of the worst errors and the refused films."""
    manifest = scorer.bundle.manifest
    tables = tables_of(summary)
    if refused := [[_name(film), film.record.label, film.refusal] for film in films if film.refusal]:
        tables.append(Table("Refused films", ["File", "Label", "Code"], refused))
    galleries = {
        title: [_picture(film, scorer) for film in errors[:_ERRORS_SHOWN]]
        for title, errors in _errors(films, manifest).items()
        if errors
    }
    return render(
        "reporting/templates/evaluation.html",
        heading=f"{summary.model} {summary.version}",
        introduction=f"{provenance(summary)} {METHOD}",
        tables=tables,
        plots=list(_plots(films, manifest)),
        galleries=galleries,
    )


def write_predictions(path: Path, models: Mapping[str, Sequence[ScoredFilm]], seen: Sequence[bool]) -> None:
    """Write one CSV row a film. `models` has each model's scores, by the prefix of its columns."""
    rows = []
    for was_seen, *scores in zip(seen, *models.values(), strict=True):
        record = scores[0].record
        row: dict[str, object] = {"path": str(record.path), "label": record.label}
        row |= {name: getattr(record, name) for name in ("split", "collection", "site")}
        row["seen"] = int(was_seen)
        for name in dict.fromkeys([*(name for film in scores for name in film.findings), *record.findings]):
            shows = record.shows(name)
            row[f"has_{name}"] = None if shows is None else int(shows)
        for prefix, film in zip(models, scores, strict=True):
            row |= {prefix + name: value for name, value in _answers(film).items()}
        rows.append(row)
    header = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    # The byte order mark makes Excel read the file as UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        write_csv(file, header, ([row.get(name) for name in header] for row in rows))


def _answers(film: ScoredFilm) -> dict[str, object]:
    answers: dict[str, object] = {"refusal": film.refusal}
    if film.priority:
        answers["priority"] = film.priority.value
        answers["urgency"] = round(film.urgency, 4)
        answers["involvement"] = round(film.involved, 4)
        answers["warnings"] = " ".join(film.warnings)
    for name, probability in film.findings.items():
        answers[f"finding_{name}"] = round(probability, 4)
        answers[f"present_{name}"] = int(name in film.present)
    answers["answer"] = film.answer
    return answers | {f"class_{label}": round(probability, 4) for label, probability in film.classes.items()}


def _plots(films: Sequence[ScoredFilm], manifest: Manifest) -> Iterator[Plot]:
    curves: dict[str, list[Series]] = {"findings": [], "classes and urgency": []}
    for key, points in roc_points(films, manifest).items():
        name = f"{key.partition('/')[2] or 'urgency'}: {statistics.auc(*points).value:.3f}"
        series = Series(name, list(zip(*statistics.roc(*points), strict=True)))
        curves["findings" if key.startswith("finding") else "classes and urgency"].append(series)
    for subject, some in curves.items():
        if some:
            yield Plot(
                f"ROC curves of the {subject}, with their areas", "1 − specificity", "Sensitivity", some
            )
    right, confidences = confidence_points(films, manifest.labels)
    if right:
        counts, stated, found = statistics.reliability(confidences, right)
        shares = map(statistics.share, found * counts, counts, strict=True)
        bins = Series("", list(zip(stated, found, strict=True)), [(each.low, each.high) for each in shares])
        yield Plot(
            "Reliability, with 95% intervals", "Probability of the answer", "Share that is right", [bins]
        )


def _errors(films: Sequence[ScoredFilm], manifest: Manifest) -> dict[str, list[ScoredFilm]]:
    def right(film: ScoredFilm) -> frozenset[str]:
        return right_answers(film.record.label, manifest.labels)

    def is_sick(film: ScoredFilm) -> bool:
        return is_disease(film.record.label) or any(map(film.record.shows, film.findings))

    by_urgency = sorted(assessed(films), key=lambda film: film.urgency) if manifest.thresholds else []
    wrong = [film for film in assessed(films) if right(film) and film.answer not in right(film)]
    return {
        "Sick films left routine, the least urgent first": [
            film for film in by_urgency if film.priority is Priority.ROUTINE and is_sick(film)
        ],
        "Normal films flagged, the most urgent first": [
            film
            for film in by_urgency[::-1]
            if film.priority is not Priority.ROUTINE and film.record.is_normal
        ],
        "The most confident wrong answers": sorted(wrong, key=lambda f: sum(f.classes[c] for c in right(f))),
    }


def _picture(film: ScoredFilm, scorer: Scorer) -> _Picture:
    overlay = scorer.assess(read_film(film.record.path)).overlay()
    return _Picture(data_url("jpeg", overlay), f"{_name(film)}: {film.record.label}, called {film.answer}")


def _name(film: ScoredFilm) -> str:
    return "/".join(film.record.path.parts[-2:])
