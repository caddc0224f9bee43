"""`results.json`, and the page and figures that are generated from it."""

import json
import re
from pathlib import Path
from typing import Any

from cxr_triage_training.experiments.report import generative_fsl, new_disease, ssl_recipe, ssl_transfer

RESULTS, PAGE, FIGURES = "results.json", "results.md", "figures"

_SECTIONS = {
    "ssl-transfer": ssl_transfer,
    "ssl-recipe": ssl_recipe,
    "generative-fsl": generative_fsl,
    "new-disease": new_disease,
}
_NOT_RUN = "**This has not been run.**\n"
_OPENING = """\
# Results

Both papers' comparisons, run again. `cxr-triage reproduce report` generates this page from
[results.json](results.json); [training.md](training.md#reproducing-the-papers) has the commands that fill it.
The shipped models' own figures are in their model cards.

"Foreign" is a column that the papers lack: the share of another hospital's pre-pandemic films that a method
calls COVID. It would be zero for a method that had learned only the disease, but also for one that never says
COVID, so read it beside sensitivity. The films of `tbx11k` all show tuberculosis, which no method has a class
for: any answer but COVID counts as right.
"""


def publish(folder: Path, new: dict[str, Any]) -> Path:
    """Add `new` experiments to the results in `folder`, and write the page and its figures beside them."""
    file = folder / RESULTS
    results = (json.loads(file.read_bytes()) if file.exists() else {}) | json.loads(json.dumps(new))
    (folder / FIGURES).mkdir(parents=True, exist_ok=True)
    rows_on_one_line = re.sub(
        r"\[[-\d\s.,e]+\]", lambda row: json.dumps(json.loads(row[0])), json.dumps(results, indent=1)
    )
    file.write_text(rows_on_one_line + "\n", encoding="utf-8")
    parts = [_OPENING]
    for name, section in _SECTIONS.items():
        parts.append(f"## {section.TITLE}\n")
        if name not in results:
            parts.append(_NOT_RUN)
            continue
        parts.append(section.text(results[name]))
        for title, figure in section.figures(results[name]).items():
            figure.savefig(folder / FIGURES / f"{title}.png")
    (folder / PAGE).write_text("\n".join(parts), encoding="utf-8")
    return folder / PAGE
