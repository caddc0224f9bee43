import json
import shutil

import pytest

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import CARD, MANIFEST, SHIPPED, WEIGHTS, Bundle, find_bundles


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
        (lambda folder: rewrite(folder, format=2), "format"),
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
