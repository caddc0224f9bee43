"""All the metrics of one evaluation, as its JSON file and a bundle's manifest hold them."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from cxr_triage.inference.manifest import Manifest
from cxr_triage.validation.evaluation.metrics import Metrics, metrics_of
from cxr_triage.validation.scoring import ScoredFilm

_BY_SITE = (
    *("accuracy", "sensitivity", "miscalled", "normal_called", "urgency_auc", "finding_auc", "refused"),
    *("diseased_routine", "other_abnormal_routine", "left_routine", "normal_not_routine"),
)


class Waits(BaseModel):
    """How many minutes the films with one finding wait in a simulated reading queue."""

    films: int
    """This many different films stand behind the figures."""
    mean: float
    longest: float
    first_come_mean: float
    first_come_longest: float


class Comparison(BaseModel):
    """Another model's metrics on the same films."""

    model: str
    version: str
    figures: Metrics
    differences: Metrics
    """Each is the evaluated model's value less the other's, with a paired interval."""


class Summary(BaseModel):
    """The result of one evaluation. It holds no film and no file name."""

    model: str
    version: str
    data: str
    """This says in words which films were scored."""
    films: int
    seen: int | None = None
    """A model had seen this many of them before. It is None if a model does not remember its films."""
    left_out: int = 0
    """This many more were left out, because a model had seen them."""
    figures: Metrics
    by: dict[str, dict[str, Metrics]]
    """These are breakdowns, such as `by["collection"]["chexpert"]["miscalled/covid"]`."""
    confusion: dict[str, dict[str, int]]
    """Films are counted by their label, then by the model's answer."""
    refusals: dict[str, dict[str, int]]
    """The other films are counted by their label, then by the code that they were refused with."""
    queue: dict[str, Waits] = {}
    queue_assumptions: str = ""
    comparison: Comparison | None = None

    @classmethod
    def of(cls, films: Sequence[ScoredFilm], manifest: Manifest, *, data: str) -> Self:
        """Measure all the films together, by collection and by site."""
        by = {column: _breakdown(films, manifest, column) for column in ("collection", "site")}
        for site, metrics in by["site"].items():
            by["site"][site] = {key: metrics[key] for key in metrics if key.partition("/")[0] in _BY_SITE}
        present = {film.record.label for film in films}
        labels = [*filter(present.__contains__, manifest.labels), *sorted(present - {*manifest.labels})]
        answers = Counter((film.record.label, film.answer) for film in films)
        refusals: dict[str, Counter[str]] = {}
        for film in films:
            if film.refusal:
                refusals.setdefault(film.record.label, Counter())[film.refusal] += 1
        return cls(
            model=manifest.name,
            version=manifest.version,
            data=data,
            films=len(films),
            figures=metrics_of(films, manifest),
            by={column: breakdown for column, breakdown in by.items() if breakdown},
            confusion={label: {name: answers[label, name] for name in manifest.labels} for label in labels},
            refusals={label: dict(codes) for label, codes in refusals.items()},
        )


def _breakdown(films: Sequence[ScoredFilm], manifest: Manifest, column: str) -> dict[str, Metrics]:
    parts: dict[str, list[ScoredFilm]] = {}
    for film in films:
        parts.setdefault(getattr(film.record, column) or "not given", []).append(film)
    return {name: metrics_of(parts[name], manifest) for name in sorted(parts)} if len(parts) > 1 else {}
