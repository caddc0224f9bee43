"""Tables 2 and 3 of Li et al., and how our runs are set beside them."""

from collections.abc import Mapping, Sequence
from typing import Any

from cxr_triage.validation.reporting.tables import markdown_table
from cxr_triage_training.engine.config import scored_epochs
from cxr_triage_training.experiments.report.parts import HEADINGS, counted, foreign

Published = Mapping[str, tuple[float | None, ...]]

_THEIRS = ("sensitivity", "specificity", "harmonic_mean", "auc", "reweighted_accuracy")
_OURS = (*_THEIRS, "accuracy", "foreign_called_covid")
PROPOSED = "SSL transfer"
TABLE_2: Published = {
    PROPOSED: (0.972, 0.997, 0.985, 0.999, 0.953),
    "Transfer": (0.944, 0.994, 0.968, 0.997, 0.936),
    "Cross": (0.923, 0.991, 0.955, 0.995, 0.908),
    "BYOL": (0.895, 0.987, 0.939, 0.991, 0.894),
    "SimSiam": (0.794, 0.972, 0.874, 0.972, 0.849),
    "SimCLR": (0.778, 0.965, 0.862, 0.996, 0.876),
    "PIRL-Jigsaw": (0.685, 0.973, 0.804, 0.954, 0.821),
    "PIRL-Rotation": (0.760, 0.962, 0.849, 0.960, 0.817),
    "From scratch": (0.665, 0.954, 0.783, 0.935, 0.774),
}
TABLE_3: Published = {
    "ResNet18": (0.934, 0.955, 0.944, None, 0.934),
    "ResNet50": (0.930, 0.955, 0.942, None, 0.930),
    "ResNet101": (0.930, 0.951, 0.940, None, 0.930),
    "InceptionV3": (0.935, 0.955, 0.945, None, 0.935),
    "DenseNet201": (0.927, 0.954, 0.940, None, 0.927),
    "CheXNet": (0.932, 0.955, 0.943, None, 0.932),
}


def by_measure(row: Sequence[float | None]) -> dict[str, float]:
    """The figures that a row of one of those tables gives."""
    return {measure: figure for measure, figure in zip(_THEIRS, row, strict=True) if figure is not None}


def differences(name: str, data: Mapping[str, Any], stages: Mapping[str, Any], *, unlabelled: str) -> str:
    """`stages` has the `architecture`, and the schedules `ssl` and `fine_tuning`."""
    ssl, tuning = stages["ssl"], stages["fine_tuning"]
    rows = [
        ("Training films", counted(data["train"]), "80% of 21,165"),
        ("Test films", counted(data["test"]), "20%, drawn at random, so with near-copies of training films"),
        ("Foreign films", foreign(data["foreign"]), "none"),
        ("Encoder", f"`{stages['architecture']}`", "ResNet50"),
        ("Films without labels", unlabelled, "all 21,165, by its text"),
        (
            "Self-supervised stage",
            _schedule(ssl, ssl["view_size"]),
            "40 epochs at 128 px, batch 256, rate 0.03",
        ),
        ("Moving average", str(ssl["moving_average"]), "0.996"),
        ("Fine-tuning", _schedule(tuning, tuning["size"]), "30 epochs, batch 256, rate 0.03"),
        ("Epochs scored", f"the last {scored_epochs(tuning['epochs'])}", "the last 10"),
    ]
    return markdown_table(("", name, "The paper"), rows)


def beside_the_paper(ours: Mapping[str, Any], theirs: Published) -> str:
    """A row for each of theirs, whether it was run or not."""

    def cell(name: str, measure: str) -> str:
        given = by_measure(theirs[name]).get(measure)
        bracket = f" ({given:.3f})" if given else ""
        if name not in ours:
            return f"not run{bracket}"
        mean, deviation = ours[name][measure]
        return f"{mean:.3f}" + (f" ± {deviation:.3f}" if deviation else "") + bracket

    rows = ((name, *(cell(name, measure) for measure in _OURS)) for name in theirs)
    return markdown_table(("Method", *map(HEADINGS.__getitem__, _OURS)), rows)


def _schedule(schedule: Mapping[str, Any], size: int) -> str:
    length = f" of {films:,} films" if (films := schedule["films_per_epoch"]) else ""
    labels = f", {share:.0%} of the labels" if (share := schedule.get("label_share", 1)) < 1 else ""
    steps = f"batch {schedule['batch_size']}, rate {schedule['learning_rate']}"
    return f"{schedule['epochs']} epochs{length} at {size} px, {steps}{labels}"
