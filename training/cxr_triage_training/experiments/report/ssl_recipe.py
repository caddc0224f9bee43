"""The method of Li et al. alone, against their headline figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage_training.experiments.report.li_et_al import (
    PROPOSED,
    TABLE_2,
    beside_the_paper,
    by_measure,
    differences,
)
from cxr_triage_training.experiments.report.parts import HEADINGS, Claim, verdicts

TITLE = "The recipe of Li et al. on its own"
_HEADLINES = {"reweighted_accuracy": "accuracy", "harmonic_mean": "harmonic mean", "auc": "AUC"}


def text(results: Mapping[str, Any]) -> str:
    start, ssl, data, scores = results["start"][0], results["start"][-1], results["data"], results["scores"]
    stages = {
        "architecture": start["architecture"],
        "ssl": ssl["schedule"],
        "fine_tuning": results["fine_tuning"],
    }
    seen = sum(ssl["data"]["collections"].get(name, 0) for name in data["foreign"]["collections"])
    unlabelled = f"{ssl['data']['films']:,}" + (f", with {seen:,} of the foreign collection" if seen else "")
    matrix = np.array(scores["confusion"])
    recalls = zip(FOUR_CLASSES, matrix.diagonal() / matrix.sum(1), strict=True)
    return f"""\
One run of the paper's method, scored in the same way as the comparison.

{differences("Here", data, stages, unlabelled=unlabelled)}

{beside_the_paper({PROPOSED: scores}, {PROPOSED: TABLE_2[PROPOSED]})}

Recall after the last epoch: {", ".join(f"{recall:.3f} {label}" for label, recall in recalls)}.
A figure that is missed with these films and this schedule may be reached with the paper's.

{verdicts(_claims(scores))}
"""


def figures(results: Mapping[str, Any]) -> dict[str, Figure]:
    return {}


def _claims(scores: Mapping[str, Any]) -> Iterator[Claim]:
    published = by_measure(TABLE_2[PROPOSED])
    for measure, name in _HEADLINES.items():
        value, given = scores[measure][0], published[measure]
        yield f"Its {name} is {given}", round(value, 3) >= given, f"{HEADINGS[measure]}: {value:.3f}"
