"""These sections of the page report few-shot learning: that of Kadam and Vaidya, and a new disease."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cxr_triage.validation.reporting.tables import markdown_table
from cxr_triage_training.experiments.report.formatting import (
    HEADINGS,
    Claim,
    Section,
    counted,
    exceeds,
    foreign,
    plot_draws,
    spread,
    verdicts,
    with_interval,
)

_MEASURES = ("sensitivity", "specificity", "f1", "accuracy", "mcc", "auc", "foreign_called_covid")
_BASELINE = "Deep-COVID"
_BALANCED = "All shots, balanced"


def _generative_text(results: Mapping[str, Any]) -> str:
    plan = results["plan"]
    data = results["data"]
    methods = results["methods"]
    first = plan["autoencoder"]
    second = plan["classifier"]
    setup = [
        ("Autoencoder films", f"{data['unlabelled']['films']:,}", "5,216"),
        ("Autoencoder", f"{first['epochs']} epochs at {first['size']} px", "20 epochs at 256 px"),
        ("Training films", counted(data["train"]), "2,084 (84 covid)"),
        ("Test films", counted(data["test"]), "3,100 (100 covid)"),
        ("Foreign films", foreign(data["foreign"]), "none"),
        (
            "Classifier",
            f"{second['epochs']} epochs on centred features, not augmented",
            "15 epochs, augmented",
        ),
        (
            "Deep-COVID",
            f"`{plan['baseline_architecture']}`, last layer, balanced",
            "figures of Minaee et al.",
        ),
    ]
    rows = ((name, *(_cell(draws, measure) for measure in _MEASURES)) for name, draws in methods.items())
    return f"""\
{markdown_table(("", f"Here (`{plan['name']}` preset)", "The paper"), setup)}

A film is called COVID from a probability of 0.5. One run has its 95% interval over the test films; the rows
with ± are the mean and deviation of {plan["draws"]} draws of the shots.
F1 and accuracy are reweighted to the paper's mix of 100 to 3,000; MCC is not. The paper is compared by the
figures in its text, not by its tables.

In COVID-Xray-5k the COVID films come from other hospitals than the rest, so a method can score well by
telling hospitals apart. Read each row with its last column.

{markdown_table(("Method", *map(HEADINGS.__getitem__, _MEASURES)), rows)}

![The spread over draws of the shots](figures/fsl-draws.png)

![Sensitivity and specificity by threshold](figures/fsl-thresholds.png)

Reconstructions show the films themselves, so they stay in the run's folder, as
`autoencoder/reconstructions.png`.

### Claims

{verdicts(_generative_claims(methods))}
"""


def _generative_plots(results: Mapping[str, Any]) -> dict[str, Figure]:
    drawn = {name: draws for name, draws in results["methods"].items() if "sweep" not in draws[0]}
    swept = {name: draws[0]["sweep"] for name, draws in results["methods"].items() if name not in drawn}
    spreads = Figure((10, 3), layout="constrained")
    sweeps = Figure((10, 3), layout="constrained")
    for axes, measure in zip(spreads.subplots(1, len(_MEASURES), sharey=True), _MEASURES, strict=True):
        plot_draws(axes, HEADINGS[measure], {name: _values(draws, measure) for name, draws in drawn.items()})
    for axes, (name, sweep) in zip(sweeps.subplots(1, len(swept), sharey=True), swept.items(), strict=True):
        axes.plot(np.array(sweep)[:, 0], np.array(sweep)[:, 1:], ".-", label=["Sensitivity", "Specificity"])
        axes.set(title=name, xlabel="Threshold", ylim=(0, 1.02))
    axes.legend()
    return {"fsl-draws": spreads, "fsl-thresholds": sweeps}


def _values(draws: list[dict[str, Any]], measure: str) -> list[float]:
    return [draw[measure][0] for draw in draws]


def _cell(draws: list[dict[str, Any]], measure: str) -> str:
    if len(draws) > 1:
        return spread(_values(draws, measure))
    return with_interval(draws[0][measure])


def _generative_claims(methods: Mapping[str, Any]) -> Iterator[Claim]:
    ours = methods[_BALANCED][0]
    theirs = methods[_BASELINE][0]
    for measure in ("specificity", "f1", "accuracy"):
        holds = exceeds(ours[measure], theirs[measure])
        evidence = f"{_cell([ours], measure)} balanced, against {_cell([theirs], measure)}"
        yield f"{HEADINGS[measure]} with all shots beats Deep-COVID's", holds, evidence
    best = max(ours["sweep"], key=lambda row: row[1] + row[2])[0]
    evidence = f"Sensitivity plus specificity peaks at {best}"
    yield "With weighted sampling, 0.5 is the best threshold", best == 0.5, evidence
    if draws := methods.get("20 shots"):
        found = _values(draws, "sensitivity")
        holds = bool(np.mean(found) >= 0.87 - 0.086)
        evidence = f"{spread(found)}; a mean of 0.784 or more counts"
        yield "20 shots find 87% ± 8.6% of COVID films", holds, evidence
        above = np.array([_values(draws, m) for m in ("sensitivity", "specificity", "accuracy")]) > 0.8
        good = int(above.all(0).sum())
        each = ", ".join(map(str, above.sum(1)))
        claim = "At 20 shots, sensitivity, specificity and accuracy mostly stay above 80%"
        yield claim, good > len(draws) / 2, f"All three do in {good} of {len(draws)} draws; singly in {each}"


def _new_disease_text(results: Mapping[str, Any]) -> str:
    methods = results["methods"]
    ill = results["data"]["ill"]
    disease = results["disease"]
    others = results["data"]["test"]["films"] - ill
    draws = len(methods["Autoencoder"])
    measures = methods["Autoencoder"][0]
    rows = ((name, *(spread([run[m] for run in runs]) for m in measures)) for name, runs in methods.items())
    return f"""\
The films of `{disease}` against all others, from {results["shots"]} films of each: the mean and deviation of
{draws} draws from the `val` split. Both encoders get the same draws, and are scored on {ill} `test` films of
the disease and {others} others, at most 100 of a label. The default model is `{results["encoder"]}`, with the
classifier that `teach` fits. Films that its gate refuses are left out.

{markdown_table(("Encoder", *map(HEADINGS.__getitem__, measures)), rows)}

![The spread over draws of the shots](figures/new-disease.png)

With the shipped model and the tuberculosis films of `tbx11k`, two things flatter these figures. The default
model was trained on that collection's `train` films, as `other_abnormal`, so the disease is not wholly new to
it; the autoencoder never saw them. And every tuberculosis film comes from one site that gave nothing else, so
either classifier may be recognising the site. This shows that the method works, not that it finds
tuberculosis.
"""


def _new_disease_plots(results: Mapping[str, Any]) -> dict[str, Figure]:
    figure = Figure((10, 3.5), layout="constrained")
    measures = results["methods"]["Autoencoder"][0]
    for axes, measure in zip(figure.subplots(1, len(measures), sharey=True), measures, strict=True):
        series = {name: [draw[measure] for draw in draws] for name, draws in results["methods"].items()}
        plot_draws(axes, HEADINGS[measure], series)
    return {"new-disease": figure}


GENERATIVE_FSL = Section(
    "Generative few-shot learning (Kadam and Vaidya)", _generative_text, _generative_plots
)
NEW_DISEASE = Section("A new disease from a few films", _new_disease_text, _new_disease_plots)
