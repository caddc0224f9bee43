"""What `calibrate` does."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import Manifest
from cxr_triage.settings import Device
from cxr_triage.validation.calibration.fitter import FOLDS, Fitter
from cxr_triage.validation.card import authored_text, summaries_in, write_card
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import RULED_OUT, allowed
from cxr_triage.validation.evaluation.figures import Figures, figures_of
from cxr_triage.validation.evaluation.readings import Reader
from cxr_triage.validation.evaluation.summary import Summary


@dataclass(frozen=True)
class Calibrated:
    bundle: Bundle
    before: Figures
    after: Summary
    """Cross-validated."""
    notes: list[str]


def calibrate_bundle(
    base: Bundle,
    films: Sequence[Record],
    out: Path,
    *,
    data: str,
    offsets: Mapping[str, float],
    version: str | None,
    device: Device,
) -> Calibrated:
    """Writes the new bundle to `out`. `data` says in words which films these are."""
    _check_labels(base.manifest, films, offsets)
    if out.exists() and any(out.iterdir()):
        raise SetupError("folder_in_use", f"{out} is not empty. The new bundle needs a folder of its own.")
    readings = Reader(base, device=device).read(films)
    fitter = Fitter(base.manifest, readings, offsets=offsets)
    fitted = fitter.fit()
    fitted = fitted.model_copy(update={"version": version or _next_version(fitted)})
    after = Summary.of(fitter.cross_validate(), fitted, data=f"{data}, cross-validated in {FOLDS} folds")
    notes = fitter.notes(fitted)
    how = {
        "from_version": base.manifest.version,
        "data": data,
        "films": dict(Counter(film.label for film in films)),
        "added_offsets": dict(offsets),
        "notes": " ".join(notes) or None,
    }
    stale = summaries_in(fitted)  # They were measured with the old calibration.
    figures = {name: entry for name, entry in fitted.figures.items() if name not in stale}
    figures[after.data] = after.model_copy(update={"by": {}}).model_dump()
    manifest = fitted.model_copy(
        update={"training": {**fitted.training, "calibration": how}, "figures": figures}
    )
    bundle = base.copy(out, manifest)
    write_card(bundle, authored=authored_text(base))
    return Calibrated(bundle, figures_of(readings, base.manifest), after, notes)


def _check_labels(manifest: Manifest, films: Sequence[Record], offsets: Mapping[str, float]) -> None:
    known = ", ".join(manifest.labels)
    if unknown := offsets.keys() - set(manifest.labels):
        raise SetupError("unknown_label", f"There is no label {min(unknown)} to offset. Choose: {known}.")
    for label, film in {film.label: film for film in films}.items():
        if not allowed(label, manifest.labels).any():
            advice = f"Use {known}, or a partial label: {' or '.join(RULED_OUT)}"
            raise SetupError(
                "unknown_label", f"{film.path} is labelled {label}, which the model lacks. {advice}."
            )


def _next_version(fitted: Manifest) -> str:
    """The same fit gives the same version."""
    digest = hashlib.sha256(fitted.model_dump_json(include={"version", "calibration", "thresholds"}).encode())
    return f"{fitted.version.partition('+')[0]}+{digest.hexdigest()[:8]}"
