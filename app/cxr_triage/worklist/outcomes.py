"""From what the pipeline made of a film to what the worklist keeps of it."""

from contextlib import suppress

from pydicom import Dataset, config
from pydicom.uid import UID

from cxr_triage.errors import FilmError, NotFrontalChestError
from cxr_triage.imaging import decode, film_jpeg
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.prediction import Prediction
from cxr_triage.worklist.records import Outcome, Rank


def assessed(assessment: Assessment) -> Outcome:
    return Outcome(
        Rank[assessment.priority.name],
        assessment.reason,
        prediction=Prediction.of(assessment),
        picture=film_jpeg(assessment.film.pixels),
        heatmaps={label: rows.astype(float).round(3).tolist() for label, rows in assessment.heatmaps.items()},
    )


def refused(error: FilmError, header: Dataset, content: bytes) -> Outcome:
    """Set aside only what is known to be no frontal chest film. Anything else may hide a finding."""
    picture = None
    if isinstance(error, NotFrontalChestError):
        with suppress(FilmError):  # Then the tags ruled it out, and not the model.
            picture = film_jpeg(decode(content).pixels)
        tagged_frontal = str(header.get("ViewPosition")).upper() in ("AP", "PA")
        aside = picture is None or (error.code == "lateral_view" and not tagged_frontal)
    else:
        aside = _is_no_image(header)
    return Outcome(
        Rank.ASIDE if aside else Rank.NOT_ASSESSED, error.message, cause=error.code, picture=picture
    )


def _is_no_image(header: Dataset) -> bool:
    """Such as a dose report or a presentation state."""
    name = UID(str(header.get("SOPClassUID")), config.IGNORE).name
    return "Storage" in name and "Image Storage" not in name
