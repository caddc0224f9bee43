"""The forms in which figures reach people."""

import csv
import io
from types import SimpleNamespace

import pytest

from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.evaluation.report import report
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.reporting.tables import write_csv
from tests.page.browser import chromium
from tests.validation.scored import FORMAT_1, refused, scored


def test_no_table_is_cut_off_on_a_laptop():
    films = [*(scored(label, label) for label in FOUR_CLASSES * 300), refused("other_abnormal")]
    html = report(Summary.of(films, FORMAT_1.manifest, data=""), films, SimpleNamespace(bundle=FORMAT_1))
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1000, "height": 800})
        page.set_content(html)
        hidden = page.locator("section").evaluate_all("all => all.map(s => s.scrollWidth - s.clientWidth)")
    assert set(hidden) == {0}


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1"])
def test_a_spreadsheet_runs_no_text_as_a_formula(text):
    file = io.StringIO()
    write_csv(file, [text], [[text, -1.5, None, "a;=b"]])
    assert list(csv.reader(io.StringIO(file.getvalue()))) == [[f"'{text}"], [f"'{text}", "-1.5", "", "a;=b"]]
    assert '"a;=b"' in file.getvalue()
