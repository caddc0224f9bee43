"""Everything that the pipeline made of one film."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cxr_triage.errors import ChoiceError
from cxr_triage.imaging import Film, Grey, overlay_jpeg
from cxr_triage.imaging.overlay import faded
from cxr_triage.inference.manifest import NORMAL, Manifest
from cxr_triage.inference.session import Outputs
from cxr_triage.triage.findings import Finding, Involvement, Map, likeliest
from cxr_triage.triage.prediction import Prediction
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import NOTICE, FilmWarning, in_percent, in_words


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a film shows and how soon to read it. It has the fields of `/v1/predict`, and draws the overlay.

    In a notebook it shows itself as that overlay.
    """

    priority: Priority
    urgency: float
    """It runs from 0 to 1, and sorts the films of one priority."""
    reason: str
    findings: tuple[Finding, ...]
    warnings: tuple[FilmWarning, ...]
    involvement: Involvement
    limits: str
    """This says what the model does not look for, or cannot rule out."""
    probabilities: dict[str, float]
    """The answering model gave each class this probability."""
    inverted: bool
    """The film was a negative, and was turned back."""
    rotation: int
    """The film was turned clockwise by this many degrees to stand upright."""
    film: Film = field(repr=False)
    """This is the film as it was assessed: upright, with bone bright."""
    heatmaps: dict[str, Map] = field(repr=False)
    """Each class has its Grad-CAM++, which runs from 0 to 1 and covers the whole film."""
    model: Manifest = field(repr=False)
    """This model gave the class probabilities."""
    triaged_by: Manifest = field(repr=False)
    """The default model gave the findings and the priority, whichever model answered."""
    outputs: Outputs = field(repr=False)
    """The answering model's graph gave these, before calibration."""

    @property
    def label(self) -> str:
        """Return the likeliest class."""
        return likeliest(self.probabilities)

    @property
    def heatmap(self) -> Map:
        """Return the Grad-CAM++ of the likeliest class."""
        return self.heatmaps[self.label]

    def to_dict(self, *, explain: str | None = None) -> dict[str, Any]:
        """Return the JSON of `/v1/predict`, with the heatmap of the class `explain` or the likeliest."""
        explained = self._known(explain or self.label)
        return Prediction.of(self, explain=explained).model_dump(mode="json", exclude_none=True)

    def overlay(self, *, explain: str | None = None) -> bytes:
        """Draw the findings over the film as a JPEG, with the priority and the reason under it.

        With `explain`, or when another model answered, the heat is a class's Grad-CAM++ instead.
        """
        judge = self.triaged_by.name
        explainer = self.model.name
        maps = [finding.map for finding in self.findings if finding.map is not None]
        if maps and explain is None and explainer == judge:
            return findings_overlay(self.film.pixels, maps, self.priority, self.reason)
        is_clear = explainer == judge and NORMAL in self.probabilities
        label = self._known(explain or (NORMAL if is_clear else self.label))
        probability = self.probabilities[label]
        heat = faded(self.heatmaps[label], probability)
        by_judge, by_explainer = ("", "") if explainer == judge else (f" by {judge}", f" by {explainer}")
        drawn = f"Heatmap{by_explainer}: {in_words(label)} ({in_percent(probability)})"
        caption = [f"Priority{by_judge}: {self.priority.upper()} | {drawn}", self.reason, NOTICE]
        return overlay_jpeg(self.film.pixels, [heat], caption=caption, calm=label == NORMAL)

    def _repr_jpeg_(self) -> bytes:
        return self.overlay()

    def _known(self, label: str) -> str:
        check_class(label, tuple(self.probabilities))
        return label


def findings_overlay(pixels: Grey, maps: Sequence[Map], priority: Priority, reason: str) -> bytes:
    """Draw the maps of the findings that are present over a film, as a JPEG with its caption."""
    headline = f"Priority: {in_words(priority).upper()}"
    return overlay_jpeg(pixels, maps or [np.zeros((1, 1), np.float32)], caption=[headline, reason, NOTICE])


def check_class(label: str, labels: tuple[str, ...]) -> None:
    """Refuse to explain a class that the answer does not have."""
    if label not in labels:
        raise ChoiceError("unknown_class", f"There is no such class to explain. Choose: {', '.join(labels)}.")
