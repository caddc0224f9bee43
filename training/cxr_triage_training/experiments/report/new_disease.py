"""How well each encoder learns a new disease from a few films."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from cxr_triage.validation.reporting.tables import markdown_table
from cxr_triage_training.experiments.report.parts import HEADINGS, plot_draws, spread

TITLE = "A new disease from a few films"


def text(results: Mapping[str, Any]) -> str:
    methods, ill, disease = results["methods"], results["data"]["ill"], results["disease"]
    others, draws = results["data"]["test"]["films"] - ill, len(methods["Autoencoder"])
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


def figures(results: Mapping[str, Any]) -> dict[str, Figure]:
    figure, measures = Figure((10, 3.5), layout="constrained"), results["methods"]["Autoencoder"][0]
    for axes, measure in zip(figure.subplots(1, len(measures), sharey=True), measures, strict=True):
        series = {name: [draw[measure] for draw in draws] for name, draws in results["methods"].items()}
        plot_draws(axes, HEADINGS[measure], series)
    return {"new-disease": figure}
