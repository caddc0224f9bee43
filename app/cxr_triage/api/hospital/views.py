"""What the worklist's routes answer with."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from cxr_triage.worklist.outbox import Backlog
from cxr_triage.imaging import data_url, heat_png
from cxr_triage.inference.manifest import NORMAL
from cxr_triage.triage.prediction import Prediction
from cxr_triage.triage.wording import in_words
from cxr_triage.worklist.records import Outcome, Study, StudyPriority


class StudyPage(BaseModel):
    studies: list[Study]
    total: int = Field(description="Of the studies that match the filters.")
    unread: dict[StudyPriority, int] = Field(description="Whatever the filters, and without priors.")
    undelivered: Backlog


class Layer(BaseModel):
    """One class's heatmap."""

    label: str
    words: str = Field(description="The label, for people.")
    picture: str = Field(description="A data URL: a translucent PNG to stretch over the film.")


class FilmView(BaseModel):
    reason: str
    prediction: Prediction | None
    cause: str | None = Field(description="Why it was not assessed, as a code.")
    picture: str | None = Field(description="A data URL: a reduced JPEG, if the film could be decoded.")
    layers: list[Layer]

    @classmethod
    def of(cls, film: Outcome) -> Self:
        layers = [
            Layer(
                label=label,
                words=in_words(label),
                picture=data_url("png", heat_png(np.array(rows), calm=label == NORMAL)),
            )
            for label, rows in film.heatmaps.items()
        ]
        picture = data_url("jpeg", film.picture) if film.picture else None
        return cls(
            reason=film.reason, prediction=film.prediction, cause=film.cause, picture=picture, layers=layers
        )


class StudyView(Study):
    films: list[FilmView] = Field(description="The most urgent first.")
