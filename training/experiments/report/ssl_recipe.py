"""The method of Li et al. alone, on a longer schedule, against their headline figures."""

from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.figure import Figure

from training.experiments.report.li_et_al import PROPOSED, TABLE_2, beside_the_paper, differences
from training.experiments.report.parts import HEADINGS, Claim, verdicts

TITLE = "The recipe of Li et al. on its own"
_HEADLINES = (
    ("accuracy", "reweighted_accuracy", 0.953),
    ("harmonic mean", "harmonic_mean", 0.985),
    ("AUC", "auc", 0.999),
)


def text(results: Mapping[str, Any]) -> str:
    start, ssl, data = results["start"][0], results["start"][-1], results["data"]
    stages = {
        "architecture": start["architecture"],
        "ssl": ssl["schedule"],
        "fine_tuning": results["fine_tuning"],
    }
    seen = sum(ssl["data"]["collections"].get(name, 0) for name in data["foreign"]["collections"])
    among = f", {seen:,} of them from the foreign collection" if seen else ""
    return f"""\
One run with a larger budget than the comparison gives any method, scored in the same way. Its self-supervised
stage saw {ssl["data"]["films"]:,} films without their labels{among}.

{differences("Here", data, stages)}

{beside_the_paper({PROPOSED: results["scores"]}, {PROPOSED: TABLE_2[PROPOSED]})}

{verdicts(_claims(results["scores"]))}
"""


def figures(results: Mapping[str, Any]) -> dict[str, Figure]:
    return {}


def _claims(scores: Mapping[str, Any]) -> Iterator[Claim]:
    for name, measure, given in _HEADLINES:
        value = scores[measure][0]
        yield f"Its {name} is {given}", round(value, 3) >= given, f"{HEADINGS[measure]}: {value:.3f}"
