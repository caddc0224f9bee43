from types import SimpleNamespace

from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.evaluation.report import report
from cxr_triage.validation.evaluation.summary import Summary
from tests.page.browser import chromium
from tests.validation.readings import MANIFEST, reading, refused


def test_no_table_is_cut_off_on_a_laptop():
    readings = [*(reading(label, label) for label in FOUR_CLASSES * 300), refused("other_abnormal")]
    html = report(Summary.of(readings, MANIFEST, data=""), readings, SimpleNamespace(manifest=MANIFEST))
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(html)
        for width in range(1000, 1300, 20):
            page.set_viewport_size({"width": width, "height": 800})
            hidden = page.locator("section").evaluate_all(
                "all => all.map(s => s.scrollWidth - s.clientWidth)"
            )
            assert set(hidden) == {0}, width
