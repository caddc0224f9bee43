import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cxr_triage import Assessor, Film
from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import CARD, HEADS, MANIFEST, SHIPPED, WEIGHTS, Bundle, find_bundles
from tests.films import chest

FORMAT_1 = Path(__file__).parent / "released" / "format-1"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SHIPPED / "generative-fsl", tmp_path / "copy")


def rewrite(folder, **changes):
    manifest = json.loads((folder / MANIFEST).read_bytes())
    (folder / MANIFEST).write_text(json.dumps(manifest | changes))


def test_the_shipped_bundles_are_described():
    bundles = find_bundles()
    assert bundles.keys() == {"ssl-transfer", "generative-fsl"}
    for bundle in bundles.values():
        card = (bundle.folder / CARD).read_text("utf-8")
        assert "medical device" in card
        assert "has not described" not in card


def test_a_users_bundle_joins_the_shipped_ones_or_replaces_its_namesake(copy):
    assert find_bundles(copy.parent)["generative-fsl"].folder == copy
    rewrite(copy, name="ours")
    assert find_bundles(copy).keys() == {"ssl-transfer", "generative-fsl", "ours"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / WEIGHTS).write_bytes(b"0"), "weights.bin does not match"),
        (lambda folder: (folder / "cuda.onnx").unlink(), "cuda.onnx"),
        (lambda folder: (folder / MANIFEST).write_text("{"), "manifest.json"),
        (lambda folder: rewrite(folder, format=3), "format"),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_cause(copy, damage, cause):
    damage(copy)
    with pytest.raises(SetupError, match=cause):
        Bundle.open(copy)


def test_a_manifest_of_format_1_opens_whole(copy):
    """Users hold manifests like this one, so it is never edited."""
    released = {
        "format": 1,
        "name": "ours",
        "version": "1.0.0+0a1b2c3d",
        "description": "Calibrated here.",
        "labels": ["covid", "normal"],
        "input_size": 224,
        "calibration": {"temperature": 0.9, "offsets": {"covid": -0.5}},
        "thresholds": {"routine_below": 0.1, "stat_from": 0.4, "frontal_from": 0.9},
        "training": {"stages": [{"stage": "start"}]},
        "figures": {"int8": {"films": 256}},
    }
    rewrite(copy, **released)
    assert Bundle.open(copy).manifest.model_dump(mode="json", include=set(released)) == released


def test_a_frozen_graph_of_format_1_answers_as_it_did_when_it_was_released():
    """Release 0.2.0 wrote this bundle and gave these answers, so neither is ever edited."""
    seen = Assessor(FORMAT_1, default_model="released", device="cpu").assess(Film(chest()))
    expected = {"covid": 0.131, "lung_opacity": 0.320, "normal": 0.246, "viral_pneumonia": 0.303}
    assert seen.probabilities == pytest.approx(expected, abs=0.005)
    assert (seen.label, seen.priority) == ("lung_opacity", "stat")
    assert (seen.urgency, seen.involvement.total) == pytest.approx((0.631, 0.508), abs=0.005)
    assert seen.heatmap == pytest.approx(np.array([[0.362, 0], [0.197, 1]]), abs=0.03)
    assert seen.limits == "pneumothorax, misplaced tubes or lines, fractures and nodules are not looked for"
    assert [(finding.name, finding.present) for finding in seen.findings] == [("opacity", True)]


def test_a_bundle_of_format_1_is_written_back_with_only_its_own_keys(tmp_path):
    bundle = Bundle.open(FORMAT_1)
    bundle.copy(tmp_path, bundle.manifest)
    assert json.loads((tmp_path / MANIFEST).read_bytes()) == json.loads((FORMAT_1 / MANIFEST).read_bytes())


def test_heads_that_were_changed_or_do_not_fit_are_refused(tmp_path):
    shipped = Bundle.open(SHIPPED / "ssl-transfer")
    with pytest.raises(SetupError, match="a row of numbers for each finding"):
        shipped.copy(tmp_path, shipped.manifest, shipped.heads[1:])
    np.save(tmp_path / HEADS, shipped.heads)
    with pytest.raises(SetupError, match=f"{HEADS} does not match"):
        Bundle.open(tmp_path)
