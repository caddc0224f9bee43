"""These sections of the page set our runs beside Tables 2 and 3 of Li et al., and judge their claims."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cxr_triage.inference.manifest import COVID, FOUR_CLASSES
from cxr_triage.validation import statistics
from cxr_triage.validation.reporting.tables import markdown_table
from cxr_triage_training.engine.config import scored_epochs
from cxr_triage_training.experiments.presets import CHEXNET
from cxr_triage_training.experiments.report.formatting import (
    HEADINGS,
    Claim,
    Section,
    counted,
    exceeds,
    foreign,
    verdicts,
    with_interval,
)

type Published = Mapping[str, tuple[float | None, ...]]

_THEIRS = ("sensitivity", "specificity", "harmonic_mean", "auc", "reweighted_accuracy")
_OURS = (*_THEIRS, "accuracy", "foreign_called_covid")
_HEADLINES = {"reweighted_accuracy": "accuracy", "harmonic_mean": "harmonic mean", "auc": "AUC"}
PROPOSED = "SSL transfer"
_WITH_IMAGENET = (PROPOSED, "Transfer")
_SCRATCH = "From scratch"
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


def _by_measure(row: Sequence[float | None]) -> dict[str, float]:
    """Name the figures that a row of the paper's tables gives."""
    return {measure: figure for measure, figure in zip(_THEIRS, row, strict=True) if figure is not None}


def _differences(name: str, data: Mapping[str, Any], stages: Mapping[str, Any], *, unlabelled: str) -> str:
    """Tabulate our setup beside the paper's. `stages` has `architecture`, `ssl` and `fine_tuning`."""
    ssl = stages["ssl"]
    tuning = stages["fine_tuning"]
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


def _beside_the_paper(ours: Mapping[str, Any], theirs: Published) -> str:
    """Tabulate our scores with a row for each of the paper's, whether it was run or not."""

    def cell(name: str, measure: str) -> str:
        given = _by_measure(theirs[name]).get(measure)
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


def _comparison_text(results: Mapping[str, Any]) -> str:
    plan = results["plan"]
    methods = results["methods"]
    by_share = (
        (name, *(f"{s['harmonic_mean'][0]:.3f} / {s['reweighted_accuracy'][0]:.3f}" for s in shares.values()))
        for name, shares in methods.items()
    )
    missing = ", ".join(name for name in TABLE_3 if name not in results["backbones"])
    skipped = f"\nThese were not run: {missing}." if missing else ""
    fewest = plan["shortest_epoch"]
    repeats = f"\nAn epoch repeats films until it has {fewest:,}." if fewest else ""
    setup = _differences(
        f"Here (`{plan['name']}` preset)", results["data"], plan, unlabelled="the training films"
    )
    return f"""\
{setup}

Each figure is the mean over the scored epochs of one run, with their deviation if they differ, and the
paper's figure in brackets. COVID is the positive class. Only the first two methods start from ImageNet.

Reweighted accuracy is that expected with the paper's class counts, in which 28% of films show a lung opacity.
The other columns are at the counts above. That class is the hardest, so a smaller share of it flatters
accuracy, specificity, the harmonic mean and AUC.

{_beside_the_paper({name: shares["100%"] for name, shares in methods.items()}, TABLE_2)}

![Confusion matrices after the last epoch](figures/ssl-confusion.png)

### Backbones

Each is fine-tuned with no self-supervised stage, from ImageNet weights unless it is said otherwise here.
{_backbone_starts(results)}
InceptionV3 is built for 299 px, and gets the same {plan["fine_tuning"]["size"]} px as the rest.{skipped}

The paper did not train these itself: it quotes Rahman et al. 2021. Their sensitivity equals their accuracy in
every row, so their first three figures are probably averages over the classes, unlike ours.

{_beside_the_paper(results["backbones"], TABLE_3)}

### Fewer labels

Each class keeps the same share of its labels, and fewer labels also mean fewer steps.{repeats}

{markdown_table(("Harmonic mean / reweighted accuracy", *methods[PROPOSED]), by_share)}

![Harmonic mean and accuracy by share of the labels](figures/ssl-labels.png)

### Claims

These are judged by harmonic mean, from one run of each method at the schedule above. Two methods whose 95%
intervals over the test films overlap are too close to tell. A short schedule may hide a difference that the
paper's would show.

{verdicts(_comparison_claims(methods, results["backbones"], plan["architecture"]))}
"""


def _backbone_starts(results: Mapping[str, Any]) -> str:
    """Say what CheXNet had learned before it was fine-tuned, and which backbones had learned nothing."""
    starts = results.get("starts", {})
    last = starts.get(CHEXNET, [{}])[-1]
    if results["chexnet_weights_given"]:
        lines = ["CheXNet is a DenseNet121 that starts from the chest X-ray weights given."]
    elif "findings" in last:
        sources = "".join(f", `{name}`" for name in last["data"]["collections"])
        lines = [
            f"CheXNet is a DenseNet121 that is first trained on findings: {', '.join(last['findings'])}.",
            f"That stage has {last['data']['films']:,} `train` films{sources}, and takes",
            f"{_schedule(last['schedule'], last['schedule']['size'])}. The original saw far more films.",
            "No test film is among ours, but another film of a test film's patient may be.",
        ]
    else:
        lines = ["CheXNet is a DenseNet121 that has seen no chest film before."]
    for name, history in starts.items():
        if history[0]["weights"] == "random":
            lines.append(f"**{name} starts from random weights**, so its row is no fair comparison.")
    return "\n".join(lines)


def _comparison_plots(results: Mapping[str, Any]) -> dict[str, Figure]:
    confusion = Figure((10, 10), layout="constrained")
    labels = Figure((10, 4), layout="constrained")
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


def _comparison_claims(
    methods: Mapping[str, Any], backbones: Mapping[str, Any], encoder: str
) -> Iterator[Claim]:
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
    """Judge a claim that `ours` has a higher harmonic mean than the best of its rivals."""
    best = max(rivals, key=lambda name: rivals[name]["harmonic_mean"][0])
    both = _harmonic_mean(ours), _harmonic_mean(rivals[best])
    own, other = map(with_interval, both)
    return claim, exceeds(*both), f"{own}, against {other} for {best}"


def _harmonic_mean(scores: Mapping[str, Any]) -> list[float]:
    """Return the harmonic mean with the last epoch's interval, moved to the mean of the epochs."""
    binary = statistics.against_rest(np.array(scores["confusion"]), FOUR_CLASSES.index(COVID))
    last = statistics.estimate(statistics.harmonic_mean, binary)
    return [scores["harmonic_mean"][0] + each - last.value for each in (last.value, last.low, last.high)]


def _recipe_text(results: Mapping[str, Any]) -> str:
    start = results["start"][0]
    ssl = results["start"][-1]
    data = results["data"]
    scores = results["scores"]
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

{_differences("Here", data, stages, unlabelled=unlabelled)}

{_beside_the_paper({PROPOSED: scores}, {PROPOSED: TABLE_2[PROPOSED]})}

Recall after the last epoch: {", ".join(f"{recall:.3f} {label}" for label, recall in recalls)}.
A figure that is missed with these films and this schedule may be reached with the paper's.

{verdicts(_recipe_claims(scores))}
"""


def _recipe_claims(scores: Mapping[str, Any]) -> Iterator[Claim]:
    published = _by_measure(TABLE_2[PROPOSED])
    for measure, name in _HEADLINES.items():
        value = scores[measure][0]
        given = published[measure]
        yield f"Its {name} is {given}", round(value, 3) >= given, f"{HEADINGS[measure]}: {value:.3f}"


SSL_TRANSFER = Section("Self-supervised transfer (Li et al.)", _comparison_text, _comparison_plots)
SSL_RECIPE = Section("The recipe of Li et al. on its own", _recipe_text)
