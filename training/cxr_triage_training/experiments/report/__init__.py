"""The experiments keep their scores in `results.json`, from which this package writes a page and plots."""

import json
import re
from pathlib import Path
from typing import Any

from cxr_triage_training.experiments.report import few_shot, li_et_al

RESULTS = "results.json"
PAGE = "results.md"
FIGURES = "figures"

_SECTIONS = {
    "ssl-transfer": li_et_al.SSL_TRANSFER,
    "ssl-recipe": li_et_al.SSL_RECIPE,
    "generative-fsl": few_shot.GENERATIVE_FSL,
    "new-disease": few_shot.NEW_DISEASE,
}
_NOT_RUN = "**This has not been run.**\n"
_OPENING = """\
# Results

This page repeats the comparisons of both papers. `cxr-triage reproduce report` generates it from
[results.json](results.json); [training.md](training.md#reproducing-the-papers) has the commands that fill it.
The shipped models' own figures are in their model cards.

"Foreign" is a column that the papers lack: the share of another hospital's pre-pandemic films that a method
calls COVID. It would be zero for a method that had learned only the disease, but also for one that never says
COVID, so read it beside sensitivity. The films of `tbx11k` all show tuberculosis, which no method has a class
for: any answer but COVID counts as right.
"""


def read_results(folder: Path) -> dict[str, Any]:
    """Return the results that `folder` holds, by experiment. There may be none."""
    file = folder / RESULTS
    return json.loads(file.read_bytes()) if file.exists() else {}


def publish(folder: Path, new: dict[str, Any]) -> Path:
    """Add `new` experiments to the results in `folder`, and write the page and its figures beside them."""
    results = read_results(folder) | json.loads(json.dumps(new))
    (folder / FIGURES).mkdir(parents=True, exist_ok=True)
    rows_on_one_line = re.sub(
        r"\[[-\d\s.,e]+\]", lambda row: json.dumps(json.loads(row[0])), json.dumps(results, indent=1)
    )
    (folder / RESULTS).write_text(rows_on_one_line + "\n", encoding="utf-8")
    parts = [_OPENING]
    for name, section in _SECTIONS.items():
        parts.append(f"## {section.title}\n")
        if name not in results:
            parts.append(_NOT_RUN)
            continue
        parts.append(section.text(results[name]))
        for title, figure in section.plots(results[name]).items():
            figure.savefig(folder / FIGURES / f"{title}.png")
    (folder / PAGE).write_text("\n".join(parts), encoding="utf-8")
    return folder / PAGE
