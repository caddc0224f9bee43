"""The comparisons of Li et al.: their Tables 2 and 3, Figures 2 and 3, and what they claim from them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cxr_triage.inference.manifest import COVID, FOUR_CLASSES
from cxr_triage.validation import statistics
from cxr_triage.validation.reporting.tables import markdown_table
from cxr_triage_training.experiments.report.li_et_al import (
    PROPOSED,
    TABLE_2,
    TABLE_3,
    beside_the_paper,
    differences,
)
from cxr_triage_training.experiments.report.parts import HEADINGS, Claim, exceeds, verdicts, with_interval

TITLE = "Self-supervised transfer (Li et al.)"
_WITH_IMAGENET, _SCRATCH = (PROPOSED, "Transfer"), "From scratch"


def text(results: Mapping[str, Any]) -> str:
    plan, methods = results["plan"], results["methods"]
    by_share = (
        (name, *(f"{s['harmonic_mean'][0]:.3f} / {s['reweighted_accuracy'][0]:.3f}" for s in shares.values()))
        for name, shares in methods.items()
    )
    chexnet = (
        "the chest X-ray weights given" if results["chexnet_weights_given"] else "ImageNet weights alone"
    )
    missing = ", ".join(name for name in TABLE_3 if name not in results["backbones"])
    skipped = f"\n`--skip` left out {missing}." if missing else ""
    fewest = plan["shortest_epoch"]
    repeats = f"\nAn epoch repeats films until it has {fewest:,}." if fewest else ""
    setup = differences(
        f"Here (`{plan['name']}` preset)", results["data"], plan, unlabelled="the training films"
    )
    return f"""\
{setup}

Each figure is the mean over the scored epochs of one run, with their deviation if they differ, and the
paper's figure in brackets. COVID is the positive class. Only the first two methods start from ImageNet.

Reweighted accuracy is that expected with the paper's class counts, in which 28% of films show a lung opacity.
The other columns are at the counts above. That class is the hardest, so a smaller share of it flatters
accuracy, specificity, the harmonic mean and AUC.

{beside_the_paper({name: shares["100%"] for name, shares in methods.items()}, TABLE_2)}

![Confusion matrices after the last epoch](figures/ssl-confusion.png)

### Backbones

Each is fine-tuned with no self-supervised stage. CheXNet is a DenseNet121 that starts from {chexnet}.
InceptionV3 is built for 299 px, and gets the same {plan["fine_tuning"]["size"]} px as the rest.{skipped}

The paper did not train these itself: it quotes Rahman et al. 2021. Their sensitivity equals their accuracy in
every row, so their first three figures are probably averages over the classes, unlike ours.

{beside_the_paper(results["backbones"], TABLE_3)}

### Fewer labels

Each class keeps the same share of its labels, and fewer labels also mean fewer steps.{repeats}

{markdown_table(("Harmonic mean / reweighted accuracy", *methods[PROPOSED]), by_share)}

![Harmonic mean and accuracy by share of the labels](figures/ssl-labels.png)

### Claims

These are judged by harmonic mean, from one run of each method at the schedule above. Two methods whose 95%
intervals over the test films overlap are too close to tell. A short schedule may hide a difference that the
paper's would show.

{verdicts(_claims(methods, results["backbones"], plan["architecture"]))}
"""


def figures(results: Mapping[str, Any]) -> dict[str, Figure]:
    confusion, labels = Figure((10, 10), layout="constrained"), Figure((10, 4), layout="constrained")
    for axes, (name, shares) in zip(confusion.subplots(3, 3).flat, results["methods"].items(), strict=True):
        matrix = np.array(shares["100%"]["confusion"])
        axes.imshow(matrix / matrix.sum(1, keepdims=True), cmap="Blues", vmin=0, vmax=1.6)
        for (row, column), count in np.ndenumerate(matrix):
            axes.text(column, row, str(count), ha="center", va="center")
        axes.set_xticks(range(4), FOUR_CLASSES, rotation=30, ha="right")
        axes.set_yticks(range(4), FOUR_CLASSES)
        axes.set(title=name, xlabel="Answer", ylabel="Truth")
        axes.label_outer()
    for axes, measure in zip(labels.subplots(1, 2), ("harmonic_mean", "reweighted_accuracy"), strict=True):
        for name, shares in results["methods"].items():
            axes.plot(
                [*shares][::-1], [scores[measure][0] for scores in shares.values()][::-1], "o-", label=name
            )
        axes.set(title=HEADINGS[measure], xlabel="Share of the labels")
    labels.legend(handles=axes.lines, loc="outside right center")
    return {"ssl-confusion": confusion, "ssl-labels": labels}


def _claims(methods: Mapping[str, Any], backbones: Mapping[str, Any], encoder: str) -> Iterator[Claim]:
    for share, scores in methods[PROPOSED].items():
        rivals = {name: shares[share] for name, shares in methods.items() if name != PROPOSED}
        yield _beats(f"{PROPOSED} is the best method on {share} of the labels", scores, rivals)
    whole = {name: shares["100%"] for name, shares in methods.items()}
    yield _beats(f"It beats the backbones, here on `{encoder}`", whole[PROPOSED], backbones)
    alone = {name: scores for name, scores in whole.items() if name not in (*_WITH_IMAGENET, _SCRATCH)}
    yield _beats("Transfer alone beats self-supervision alone", whole["Transfer"], alone)
    others = {name: scores for name, scores in alone.items() if name != "Cross"}
    yield _beats("Cross is the best self-supervised method", whole["Cross"], others)
    worst = min(alone, key=lambda name: alone[name]["harmonic_mean"][0])
    claim = f"Even the worst of those, here {worst}, beats training from scratch"
    yield _beats(claim, alone[worst], {_SCRATCH: whole[_SCRATCH]})


def _beats(claim: str, ours: Mapping[str, Any], rivals: Mapping[str, Any]) -> Claim:
    best = max(rivals, key=lambda name: rivals[name]["harmonic_mean"][0])
    both = _harmonic_mean(ours), _harmonic_mean(rivals[best])
    own, other = map(with_interval, both)
    return claim, exceeds(*both), f"{own}, against {other} for {best}"


def _harmonic_mean(scores: Mapping[str, Any]) -> list[float]:
    """With its interval, which is that of the last epoch, moved to the mean of the epochs."""
    binary = statistics.against_rest(np.array(scores["confusion"]), FOUR_CLASSES.index(COVID))
    last = statistics.estimate(statistics.harmonic_mean, binary)
    return [scores["harmonic_mean"][0] + each - last.value for each in (last.value, last.low, last.high)]
