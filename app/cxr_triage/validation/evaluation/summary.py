"""All the figures of one evaluation, as its JSON file and a bundle's manifest hold them."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from cxr_triage.inference.manifest import Manifest
from cxr_triage.validation.evaluation.figures import Figures, figures_of
from cxr_triage.validation.evaluation.readings import Reading

_BY_SITE = (
    *("accuracy", "sensitivity", "miscalled", "urgency_auc", "refused"),
    *("diseased_routine", "other_abnormal_routine", "normal_not_routine"),
)


class Summary(BaseModel):
    model: str
    version: str
    data: str
    """Which films, in words."""
    films: int
    figures: Figures
    by: dict[str, dict[str, Figures]]
    """Breakdowns, such as `by["collection"]["chexpert"]["miscalled/covid"]`."""
    confusion: dict[str, dict[str, int]]
    """Films by their label, then by the model's answer."""
    refusals: dict[str, dict[str, int]]
    """The other films by their label, then by the code that they were refused with."""

    @classmethod
    def of(cls, readings: Sequence[Reading], manifest: Manifest, *, data: str) -> Self:
        by = {}
        for column in ("collection", "site"):
            parts: dict[str, list[Reading]] = {}
            for reading in readings:
                parts.setdefault(getattr(reading.record, column) or "not given", []).append(reading)
            if len(parts) > 1:
                by[column] = {name: figures_of(parts[name], manifest) for name in sorted(parts)}
        for name, figures in by.get("site", {}).items():
            by["site"][name] = {
                key: value for key, value in figures.items() if key.partition("/")[0] in _BY_SITE
            }

        present = {r.record.label for r in readings}
        labels = [*filter(present.__contains__, manifest.labels), *sorted(present - {*manifest.labels})]
        answers = Counter((r.record.label, r.answer) for r in readings)
        refused = {
            label: Counter(r.refusal for r in readings if r.refusal and r.record.label == label)
            for label in labels
        }
        return cls(
            model=manifest.name,
            version=manifest.version,
            data=data,
            films=len(readings),
            figures=figures_of(readings, manifest),
            by=by,
            confusion={label: {name: answers[label, name] for name in manifest.labels} for label in labels},
            refusals={label: dict(codes) for label, codes in refused.items() if codes},
        )
