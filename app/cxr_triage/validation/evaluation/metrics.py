"""The metrics of a set of scored films. docs/evaluation.md defines each.

A metric for which there are no films is left out. A refusal never flatters one: it is a miss where an answer
should be right, and is left out of the share of answers that are wrong.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cxr_triage.inference.manifest import COVID, NORMAL, Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation import statistics
from cxr_triage.validation.catalog.labels import (
    ABNORMAL,
    FINDINGS,
    OTHER_ABNORMAL,
    is_disease,
    positive_classes,
    right_answers,
)
from cxr_triage.validation.scoring import ScoredFilm, assessed, can_be_stat
from cxr_triage.validation.statistics import Estimate

type Metrics = dict[str, Estimate]
"""Metrics by keys such as `accuracy` and `sensitivity/covid`."""
type Points = tuple[list[bool], list[float]]
"""For each film, what is true of it and the model's score for that."""

_FEWEST_FOR_BINS = 30
_FEWEST_NORMAL_OF_SITE = 10

type _Outcomes = Iterator[tuple[str, float]]
type _Named = Iterator[tuple[str, Estimate]]


def metrics_of(films: Sequence[ScoredFilm], manifest: Manifest) -> Metrics:
    """Measure everything that these films' labels allow."""
    shares: dict[str, list[float]] = {}
    for film in films:
        for key, outcome in outcomes_of(film, manifest).items():
            shares.setdefault(key, []).append(outcome)
    metrics = {key: statistics.proportion(outcomes) for key, outcomes in shares.items()}
    metrics |= {key: statistics.auc(*points) for key, points in roc_points(films, manifest).items()}
    metrics.update(_of_confusion(films, manifest.labels))
    if len({film.record.site for film in films}) > 1:
        metrics.update(_over_sites(films, manifest))
    return metrics


def differences(
    first: Sequence[ScoredFilm], second: Sequence[ScoredFilm], manifests: tuple[Manifest, Manifest]
) -> Metrics:
    """Return each share and AUC of `second` less that of `first`, two models' scores of the same films.

    Each difference rests on the films that count towards that metric under both models.
    """
    shares: dict[str, list[tuple[float, float]]] = {}
    scores: dict[str, list[tuple[bool, float, float]]] = {}
    for one, other in zip(first, second, strict=True):
        outcomes = outcomes_of(other, manifests[1])
        for key, outcome in outcomes_of(one, manifests[0]).items():
            if key in outcomes and "_chance/" not in key:
                shares.setdefault(key, []).append((outcome, outcomes[key]))
        others = _scores_of(other, manifests[1])
        for key, (truth, score) in _scores_of(one, manifests[0]).items():
            if key in others:
                scores.setdefault(key, []).append((truth, score, others[key][1]))
    metrics = {key: statistics.share_difference(*np.transpose(pairs)) for key, pairs in shares.items()}
    for key, triples in scores.items():
        if len({truth for truth, _, _ in triples}) == 2:
            metrics[key] = statistics.auc_difference(*np.transpose(triples))
    return metrics


def outcomes_of(film: ScoredFilm, manifest: Manifest) -> dict[str, float]:
    """Return what one film adds to each share that it counts towards, which is mostly true or false."""
    outcomes = dict(_class_outcomes(film, manifest.labels))
    outcomes.update(_finding_outcomes(film, manifest))
    if manifest.thresholds:
        outcomes.update(_triage_outcomes(film, manifest))
    if outline := film.outline:
        label = film.record.label
        outcomes[f"peak/{label}"] = outline.holds_peak
        outcomes[f"film_chance/{label}"] = outline.of_film
        if outline.of_lungs is not None:
            outcomes[f"lung_chance/{label}"] = outline.of_lungs
    outcomes["refused"] = bool(film.refusal)
    return outcomes


def roc_points(films: Sequence[ScoredFilm], manifest: Manifest) -> dict[str, Points]:
    """Return the points of each ROC curve that has films of both kinds, by the key of its AUC."""
    curves: dict[str, Points] = {}
    for film in films:
        for key, (truth, score) in _scores_of(film, manifest).items():
            truths, scores = curves.setdefault(key, ([], []))
            truths.append(truth)
            scores.append(score)
    return {key: points for key, points in curves.items() if len(set(points[0])) == 2}


def confidence_points(films: Sequence[ScoredFilm], classes: tuple[str, ...]) -> Points:
    """Return whether the answer is right, and its probability, for the films with one right answer."""
    known = [film for film in assessed(films) if len(right_answers(film.record.label, classes)) == 1]
    right = [film.answer in right_answers(film.record.label, classes) for film in known]
    return right, [film.classes[film.answer] for film in known]


def conditions_of(film: ScoredFilm, manifest: Manifest) -> list[str]:
    """Return what the film is known to show, whether or not the model looks for it."""
    names = (*FINDINGS, *(spec.name for spec in manifest.looks_for), *film.record.findings, COVID, ABNORMAL)
    return [name for name in dict.fromkeys(names) if film.record.shows(name)]


def _class_outcomes(film: ScoredFilm, classes: tuple[str, ...]) -> _Outcomes:
    right = right_answers(film.record.label, classes)
    if not right or not (film.classes or film.refusal):
        return
    yield "accuracy", film.answer in right
    if len(right) == 1:
        yield f"sensitivity/{min(right)}", film.answer in right
    for label in positive_classes(classes):
        if label not in right:
            yield f"specificity/{label}", film.answer not in (label, "")
            if not film.refusal:
                yield f"miscalled/{label}", film.answer == label
            if not film.refusal and film.record.is_normal:
                yield f"normal_called/{label}", film.answer == label


def _finding_outcomes(film: ScoredFilm, manifest: Manifest) -> _Outcomes:
    for spec in manifest.looks_for:
        shows = film.record.shows(spec.name)
        if shows is None:
            continue
        kind = "finding_sensitivity" if shows else "finding_specificity"
        yield f"{kind}/{spec.name}", not film.refusal and (spec.name in film.present) == shows
        if shows and can_be_stat(spec):
            yield f"finding_stat/{spec.name}", film.priority is Priority.STAT


def _triage_outcomes(film: ScoredFilm, manifest: Manifest) -> _Outcomes:
    label = film.record.label
    is_routine = film.priority is Priority.ROUTINE
    if label == NORMAL:
        yield "normal_not_routine", not is_routine
    if film.extensive:
        yield f"extensive_stat/{label}", film.priority is Priority.STAT
    if film.refusal:
        return
    if label == NORMAL:
        yield "normal_stat", film.priority is Priority.STAT
    if is_disease(label):
        yield "diseased_routine", is_routine
    if label == OTHER_ABNORMAL:
        yield "other_abnormal_routine", is_routine
    for name in conditions_of(film, manifest):
        yield f"left_routine/{name}", is_routine


def _scores_of(film: ScoredFilm, manifest: Manifest) -> dict[str, tuple[bool, float]]:
    """Return the truth and the model's score for each AUC that the film counts towards."""
    if film.refusal:
        return {}
    record = film.record
    scores = {}
    for name, probability in film.findings.items():
        if (shows := record.shows(name)) is not None:
            scores[f"finding_auc/{name}"] = shows, probability
    if manifest.thresholds and (record.label in (NORMAL, ABNORMAL) or is_disease(record.label)):
        scores["urgency_auc"] = not record.is_normal, film.urgency
    right = right_answers(record.label, manifest.labels) if film.classes else frozenset()
    for label in positive_classes(manifest.labels):
        if right == {label} or (right and label not in right):
            scores[f"auc/{label}"] = label in right, film.classes[label]
    return scores


def _of_confusion(films: Sequence[ScoredFilm], classes: tuple[str, ...]) -> _Named:
    """Yield the metrics of the classes that are no plain shares."""
    films = [film for film in films if film.classes or film.refusal]
    pairs = [(right_answers(film.record.label, classes), film.answer) for film in films]
    answers = {label: [answer for right, answer in pairs if right == {label}] for label in classes}
    if answers.keys() == statistics.PAPER_COUNTS.keys() and all(answers.values()):
        matrix = np.array([[row.count(answer) for answer in (*classes, "")] for row in answers.values()])
        counts = [statistics.PAPER_COUNTS[label] for label in classes]
        reweighted = statistics.estimate(
            lambda m: statistics.accuracy(statistics.reweight(m, counts)), matrix
        )
        yield "paper_accuracy", reweighted
    is_right, confidences = confidence_points(films, classes)
    if len(is_right) >= _FEWEST_FOR_BINS:
        yield "calibration_error", statistics.calibration_error(confidences, is_right)
    for label in positive_classes(classes):
        found = [answer == label for answer in answers[label]]
        cleared = [answer not in (label, "") for right, answer in pairs if right and label not in right]
        if found and cleared:
            matrix = np.array([[sum(found), found.count(False)], [cleared.count(False), sum(cleared)]])
            for measure in (statistics.harmonic_mean, statistics.f1, statistics.mcc):
                yield f"{measure.__name__}/{label}", statistics.estimate(measure, matrix)


def _over_sites(films: Sequence[ScoredFilm], manifest: Manifest) -> _Named:
    """Yield the metrics in which each site weighs the same, so that the largest does not speak for all."""
    for spec in manifest.looks_for:
        known = [film for film in assessed(films) if film.record.shows(spec.name) is not None]
        area = statistics.mean_site_auc(
            [bool(film.record.shows(spec.name)) for film in known],
            [film.findings[spec.name] for film in known],
            [film.record.site for film in known],
        )
        if area:
            yield f"site_auc/{spec.name}", area
    flagged: dict[str, list[bool]] = {}
    for film in films:
        if manifest.thresholds and film.record.is_normal:
            flagged.setdefault(film.record.site, []).append(film.priority is not Priority.ROUTINE)
    sites = [statistics.proportion(some) for some in flagged.values() if len(some) >= _FEWEST_NORMAL_OF_SITE]
    if len(sites) > 1:
        yield "normal_not_routine_mean", statistics.mean_of(sites)
        yield "normal_not_routine_worst", max(sites, key=lambda site: site.value)
