import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from cxr_triage.cli.commands import cli
from cxr_triage.errors import SetupError
from cxr_triage.imaging import decode
from cxr_triage.inference.bundle import CARD, SHIPPED, Bundle, find_bundles
from cxr_triage.triage.pipeline import DEFAULT_MODEL
from cxr_triage.validation.card import authored_text, summaries_in, write_card
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.evaluation.readings import Reader
from tests import films

TRAINING_EXTRA = {"torch", "sklearn", "matplotlib", "onnx", "pandas", "jinja2"}


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def copy_of_default(folder, **changes):
    shutil.copytree(SHIPPED / DEFAULT_MODEL, folder)
    return Bundle.seal(folder, Bundle.open(folder).manifest.model_copy(update=changes))


def fill(folder, count):
    folder.mkdir(parents=True)
    for index in range(count):
        (folder / f"{index}.png").write_bytes(films.png(films.chest(256)[index // 4 :, index % 4 :]))


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Slightly different crops of one film under two labels, and a broken file."""
    root = tmp_path_factory.mktemp("ward")
    fill(root / "COVID-19", 20)
    fill(root / "Normal", 20)
    (root / "Normal" / "broken.png").write_bytes(b"no picture")
    return root


def test_a_reading_is_what_the_service_answers(pipeline, tmp_path):
    (tmp_path / "film").write_bytes(films.dicom())
    served = pipeline.assess(decode(films.dicom()))
    heatmap = served.heatmaps[served.label]
    hottest = np.arange(heatmap.size).reshape(heatmap.shape) == heatmap.argmax()
    for name, mask in {"on": hottest, "off": ~hottest, "lungs": hottest | True}.items():
        (tmp_path / name).write_bytes(films.picture(mask))
    records = [
        Record(tmp_path / "film", "covid", "", lungs=tmp_path / "lungs", lesions=tmp_path / name)
        for name in ("on", "off")
    ]
    bundle = find_bundles()[DEFAULT_MODEL]
    on, off = Reader(bundle, device="cpu").read(records)
    for reading in (on, on.under(bundle.manifest)):
        assert reading.probabilities == pytest.approx(served.probabilities, abs=1e-6)
        assert (reading.priority, reading.urgency) == (
            served.priority,
            pytest.approx(served.urgency, abs=1e-6),
        )
    assert (on.outline.holds_peak, on.extensive) == (True, False)
    assert (off.outline.holds_peak, off.extensive) == (False, True)


def test_evaluate_reports_and_records(ward, tmp_path):
    bundle = copy_of_default(tmp_path / "bundle", figures={"int8": {"same_label": 0.995}})
    write_card(bundle, authored="## Limits\n\nAdults only.")
    (tmp_path / "refuse/blank").mkdir(parents=True)
    (tmp_path / "refuse/blank/1.png").write_bytes(films.png(np.zeros((256, 256), "u1")))
    options = [
        "--split",
        "all",
        "--copies",
        2,
        "--refuse",
        tmp_path / "refuse",
        "--out",
        tmp_path,
        "--record",
    ]
    printed = run("evaluate", ward, "--model", bundle.folder, *options).output

    summary = json.loads((tmp_path / "figures.json").read_text())
    assert summary["films"] == 41
    assert summary["refusals"] == {"normal": {"not_an_image": 1}}
    assert sum(sum(row.values()) for row in summary["confusion"].values()) == 40
    assert summary["by"]["kind of image to refuse"]["blank"]["refused"]["value"] == 1
    assert summary["by"]["altered copy"]["upside down"]["refused_for_it"]["value"] == 1

    page, card = ((tmp_path / name).read_text(encoding="utf-8") for name in ("report.html", f"bundle/{CARD}"))
    assert page.count("<svg") == 2
    assert "data:image/jpeg" in page
    assert "Normal/broken.png" in page
    assert all(f"{summary['figures']['accuracy']['value']:.3f}" in text for text in (printed, page, card))
    assert "0.995" in card
    assert card.endswith("Adults only.\n")
    assert Bundle.open(bundle.folder).manifest.figures[summary["data"]] == summary


def test_a_bundle_without_thresholds_is_scored_beside_the_default_and_labels_stay_text(tmp_path):
    labels = ("<b>|[/a]", "b", "c", "d")
    bundle = copy_of_default(tmp_path / "bundle", thresholds=None, labels=labels, figures={})
    (tmp_path / "1.png").write_bytes(films.png())
    (tmp_path / "2.png").write_bytes(films.png(np.zeros((256, 256), "u1")))
    (tmp_path / "films.csv").write_text(f"path,label,split\n1.png,{labels[0]},test\n2.png,b,test\n")
    printed = run(
        "evaluate", tmp_path / "films.csv", "--model", bundle.folder, "--out", tmp_path, "--record"
    ).output
    assert list(json.loads((tmp_path / "figures.json").read_text())["refusals"]) == ["b"]
    assert labels[0] in printed
    assert "routine" not in printed
    for name in ("report.html", f"bundle/{CARD}"):
        assert "<b>" not in (tmp_path / name).read_text(encoding="utf-8")


def test_calibrate_needs_only_the_base_install_and_writes_a_bundle_to_serve(ward, tmp_path):
    out = tmp_path / "models" / "ours"
    command = [sys.executable, "-X", "importtime", "-m", "cxr_triage.cli", "calibrate", ward, "--out", out]
    result = subprocess.run(command, capture_output=True, errors="replace", check=True)
    printed, imported = result.stdout, set(result.stderr.split())
    assert imported & {"numpy", *TRAINING_EXTRA} == {"numpy"}
    old, new = (find_bundles(folder)[DEFAULT_MODEL] for folder in (None, out.parent))
    assert new.folder == out
    assert new.manifest.version != old.manifest.version
    assert new.manifest.calibration != old.manifest.calibration
    assert new.manifest.checksums == old.manifest.checksums
    kept = {"stat_from", "frontal_from"}
    assert new.manifest.thresholds.model_dump(include=kept) == old.manifest.thresholds.model_dump(
        include=kept
    )
    assert "stat_from is kept" in printed
    assert "After, cross-validated" in printed
    assert [summary.films for summary in summaries_in(new.manifest).values()] == [41]
    assert authored_text(new).strip() == authored_text(old).strip()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["calibrate", "--offset", "flu=1"], "no label flu"),
        (["calibrate", "--without", "rsna"], "No film is in the collection rsna"),
        (["evaluate", "--model", "nothing"], "neither a bundle's folder nor one of"),
        (["evaluate", "--split", "holdout"], "The data has: test, train, val"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(ward, tmp_path, arguments, cause):
    with pytest.raises(SetupError, match=cause):
        run(*arguments, ward, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_calibrate_overwrites_nothing(ward):
    with pytest.raises(SetupError, match="not empty"):
        run("calibrate", ward, "--out", ward)


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_labels_that_the_model_lacks_are_named(tmp_path, command):
    fill(tmp_path / "data" / "Effusion", 5)
    with pytest.raises(SetupError, match="effusion"):
        run(command, tmp_path / "data", "--split", "all", "--out", tmp_path / "out")
