"""The figures of a set of readings. docs/evaluation.md defines each.

A figure for which there are no films is left out. A refusal never flatters one: it is a miss where an answer
should be right, and is left out of the share of answers that are wrong.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cxr_triage.inference.manifest import NORMAL, Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation import statistics
from cxr_triage.validation.catalog.labels import OTHER_ABNORMAL, is_disease, positive_classes, right_answers
from cxr_triage.validation.evaluation.readings import Reading, assessed, of_class
from cxr_triage.validation.statistics import Estimate

Figures = dict[str, Estimate]
Scores = tuple[list[bool], list[float]]
"""For each film, what is true of it and the model's score for that."""

_FEWEST_FOR_BINS = 30
_Named = Iterator[tuple[str, Estimate]]


def figures_of(readings: Sequence[Reading], manifest: Manifest) -> Figures:
    """By keys such as `accuracy` and `sensitivity/covid`."""
    figures = dict(_of_classes(readings, manifest.labels))
    for label in positive_classes(manifest.labels):
        figures.update(_of_finding(readings, manifest.labels, label))
    if manifest.thresholds:
        figures.update(_of_triage(readings))
    figures.update(_of_heatmaps(readings))
    figures.update(_share("refused", (bool(r.refusal) for r in readings)))
    return figures


def finding_scores(readings: Sequence[Reading], classes: tuple[str, ...], label: str) -> Scores:
    ill, well = of_class(assessed(readings), classes, label), _without(assessed(readings), classes, label)
    return [True] * len(ill) + [False] * len(well), [r.probabilities[label] for r in ill + well]


def urgency_scores(readings: Sequence[Reading]) -> Scores:
    known = [r for r in assessed(readings) if r.record.label == NORMAL or is_disease(r.record.label)]
    return [r.record.label != NORMAL for r in known], [r.urgency for r in known]


def confidence_scores(readings: Sequence[Reading], classes: tuple[str, ...]) -> Scores:
    """Whether the answer is right, and its probability, for films with one right answer."""
    pairs = [(r, label) for label in classes for r in of_class(assessed(readings), classes, label)]
    return [r.answer == label for r, label in pairs], [r.probabilities[r.answer] for r, _ in pairs]


def _of_classes(readings: Sequence[Reading], classes: tuple[str, ...]) -> _Named:
    pairs = [(r.answer, right_answers(r.record.label, classes)) for r in readings]
    yield from _share("accuracy", (answer in right for answer, right in pairs if right))
    answers = {label: [r.answer for r in of_class(readings, classes, label)] for label in classes}
    if answers.keys() == statistics.PAPER_COUNTS.keys() and all(answers.values()):
        matrix = np.array([[row.count(answer) for answer in (*classes, "")] for row in answers.values()])
        counts = [statistics.PAPER_COUNTS[label] for label in classes]
        yield (
            "paper_accuracy",
            statistics.estimate(lambda m: statistics.accuracy(statistics.reweight(m, counts)), matrix),
        )
    right, confidences = confidence_scores(readings, classes)
    if len(right) >= _FEWEST_FOR_BINS:
        yield "calibration_error", statistics.calibration_error(confidences, right)
    for label, row in answers.items():
        yield from _share(f"sensitivity/{label}", (answer == label for answer in row))


def _of_finding(readings: Sequence[Reading], classes: tuple[str, ...], label: str) -> _Named:
    others = _without(readings, classes, label)
    found = [r.answer == label for r in of_class(readings, classes, label)]
    cleared = [r.answer not in (label, "") for r in others]
    yield from _share(f"specificity/{label}", cleared)
    yield from _share(f"miscalled/{label}", (r.answer == label for r in assessed(others)))
    yield from _auc(f"auc/{label}", *finding_scores(readings, classes, label))
    if found and cleared:
        matrix = np.array(
            [[found.count(True), found.count(False)], [cleared.count(False), cleared.count(True)]]
        )
        for measure in (statistics.harmonic_mean, statistics.f1, statistics.mcc):
            yield f"{measure.__name__}/{label}", statistics.estimate(measure, matrix)


def _of_triage(readings: Sequence[Reading]) -> _Named:
    def given(priority: Priority, readings: Iterable[Reading]) -> list[bool]:
        return [r.priority is priority for r in readings]

    answered, normals = assessed(readings), [r for r in readings if r.record.label == NORMAL]
    diseased = [r for r in answered if is_disease(r.record.label)]
    abnormal = [r for r in answered if r.record.label == OTHER_ABNORMAL]
    yield from _share("diseased_routine", given(Priority.ROUTINE, diseased))
    yield from _share("other_abnormal_routine", given(Priority.ROUTINE, abnormal))
    yield from _share("normal_not_routine", (not routine for routine in given(Priority.ROUTINE, normals)))
    yield from _share("normal_stat", given(Priority.STAT, assessed(normals)))
    extensive = [r for r in readings if r.extensive]
    for label in sorted({r.record.label for r in extensive}):
        films = [r for r in extensive if r.record.label == label]
        yield from _share(f"extensive_stat/{label}", given(Priority.STAT, films))
    yield from _auc("urgency_auc", *urgency_scores(readings))


def _of_heatmaps(readings: Sequence[Reading]) -> _Named:
    for label in sorted({r.record.label for r in readings if r.outline}):
        outlines = [r.outline for r in readings if r.outline and r.record.label == label]
        yield from _share(f"peak/{label}", (outline.holds_peak for outline in outlines))
        yield from _share(f"film_chance/{label}", (outline.of_film for outline in outlines))
        yield from _share(f"lung_chance/{label}", (o.of_lungs for o in outlines if o.of_lungs is not None))


def _without(readings: Sequence[Reading], classes: tuple[str, ...], label: str) -> list[Reading]:
    """Those for which `label` is known to be a wrong answer."""
    return [r for r in readings if (right := right_answers(r.record.label, classes)) and label not in right]


def _share(key: str, shares: Iterable[float]) -> _Named:
    if listed := list(shares):
        yield key, statistics.proportion(listed)


def _auc(key: str, positive: list[bool], scores: list[float]) -> _Named:
    if any(positive) and not all(positive):
        yield key, statistics.auc(positive, scores)
