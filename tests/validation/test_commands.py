"""`evaluate` and `calibrate` from the command line, on the shipped graphs under heads of the tests' own."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from cxr_triage.cli.commands import cli
from cxr_triage.errors import SetupError
from cxr_triage.imaging import decode
from cxr_triage.inference.bundle import CARD, SHIPPED, Bundle, find_bundles
from cxr_triage.inference.manifest import OPACITY_SPEC, Thresholds
from cxr_triage.triage.pipeline import DEFAULT_MODEL
from cxr_triage.validation.card import authored_text, summaries_in
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.publishing import publish
from cxr_triage.validation.scoring import Scorer
from cxr_triage.validation.seen import SEEN, SeenFilms, digest_files
from cxr_triage.worklist.events import MarkedRead
from tests import films
from tests.sending import film, listed, stow

TRAINING_EXTRA = {"torch", "sklearn", "matplotlib", "onnx", "pandas"}


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def fill(folder, count, *, sick=False, start=0):
    """Write slightly different crops of one film, with a white patch in one lung if they are sick."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(start, start + count):
        pixels = films.chest(256)[index // 6 :, index % 6 :].copy()
        if sick:
            pixels[90:150, 40:90] = pixels[90:150, 40:90] // 2 + 120
        (folder / f"{index}.png").write_bytes(films.png(pixels))


def figures_in(folder):
    return json.loads((folder / "figures.json").read_text())


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    root = tmp_path_factory.mktemp("ward")
    fill(root / "Lung Opacity", 25, sick=True)
    fill(root / "Normal", 25)
    (root / "Normal" / "broken.png").write_bytes(b"no picture")
    return root


@pytest.fixture(scope="module")
def alarmist(tmp_path_factory, pipeline):
    """Write a bundle that finds an opacity in every film."""
    shipped = Bundle.open(SHIPPED / DEFAULT_MODEL)
    changes = {
        "format": 2,
        "version": "0.1",
        "findings": (OPACITY_SPEC,),
        "thresholds": Thresholds(stat_from=1, frontal_from=0.5),
        "figures": {"int8": {"same_label": 0.995}},
    }
    channels = len(pipeline.assess(decode(films.png())).outputs["features"])
    return publish(
        shipped,
        tmp_path_factory.mktemp("alarmist") / "bundle",
        seen=SeenFilms(tuned=frozenset({1})),
        manifest=shipped.manifest.model_copy(update=changes),
        heads=np.append(np.zeros(channels), 1)[None],
        authored="## Limits\n\nAdults only.",
    )


@pytest.fixture(scope="module")
def calibrated(ward, alarmist, tmp_path_factory):
    """Run `calibrate` in a process of its own. Return the new bundle, its output and what it imported."""
    out = tmp_path_factory.mktemp("calibrated") / "ours"
    command = [sys.executable, "-X", "importtime", "-m", "cxr_triage.cli", "calibrate", ward]
    command += ["--model", alarmist.folder, "--out", out]
    result = subprocess.run(command, capture_output=True, errors="replace", check=False)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    return find_bundles(out.parent)[DEFAULT_MODEL], result.stdout, set(result.stderr.split())


def test_a_scored_film_is_what_the_service_answers(pipeline, tmp_path):
    (tmp_path / "film").write_bytes(films.dicom(PatientAge="004Y", PatientBirthDate=""))
    served = pipeline.assess(decode((tmp_path / "film").read_bytes()))
    hottest = np.arange(served.heatmap.size).reshape(served.heatmap.shape) == served.heatmap.argmax()
    for name, mask in {"on": hottest, "off": ~hottest, "lungs": hottest | True}.items():
        (tmp_path / name).write_bytes(films.picture(mask))
    records = [
        Record(tmp_path / "film", "covid", "", lungs=tmp_path / "lungs", lesions=tmp_path / name)
        for name in ("on", "off")
    ]
    on, off = Scorer(pipeline.bundle, device="cpu").score(records)
    assert on.classes == pytest.approx(served.probabilities)
    assert on.findings == pytest.approx({finding.name: finding.probability for finding in served.findings})
    assert (on.priority, on.urgency) == (served.priority, pytest.approx(served.urgency))
    assert not on.can_be_routine
    assert (on.outline.holds_peak, on.extensive) == (True, False)
    assert (off.outline.holds_peak, off.extensive) == (False, True)


def test_evaluate_reports_and_records(ward, alarmist, tmp_path):
    bundle = publish(alarmist, tmp_path / "bundle", seen=SeenFilms.of(alarmist))
    (tmp_path / "refuse/blank").mkdir(parents=True)
    (tmp_path / "refuse/blank/1.png").write_bytes(films.png(np.zeros((256, 256), "u1")))
    options = [
        "--copies",
        1,
        "--robustness",
        1,
        "--refuse",
        tmp_path / "refuse",
        "--out",
        tmp_path,
        "--record",
    ]
    printed = run("evaluate", ward, "--model", bundle.folder, *options).output

    summary = figures_in(tmp_path)
    assert (summary["films"], summary["seen"]) == (51, 0)
    assert summary["refusals"] == {"normal": {"not_an_image": 1}}
    assert summary["figures"]["normal_not_routine"]["value"] == 1
    assert summary["figures"]["finding_auc/opacity"]["value"] == 0.5
    assert summary["queue"]["opacity"]["films"] == 25
    assert summary["by"]["kind of image to refuse"]["blank"]["refused"]["value"] == 1
    assert summary["by"]["altered copy"]["upside down"]["other_answer"]["value"] == 0
    assert summary["by"]["harmless change to a sick film"]["shifted"]["stable"]["value"] == 1
    assert summary["by"]["side cut off a sick film"]["bottom"]["routine"]["value"] == 0

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    card = (bundle.folder / CARD).read_text(encoding="utf-8")
    assert page.count("<svg") == 3
    assert "data:image/jpeg" in page
    assert "Normal/broken.png" in page
    assert all(f"{summary['figures']['accuracy']['value']:.3f}" in text for text in (printed, page, card))
    assert "0.995" in card
    assert card.endswith("Adults only.\n")
    assert Bundle.open(bundle.folder).manifest.figures[summary["data"]] == summary


def test_a_bundle_without_thresholds_is_scored_beside_the_default_and_labels_stay_text(alarmist, tmp_path):
    labels = ("<b>|[/a]", "=b", "c", "d")
    changes = {"thresholds": None, "findings": (), "labels": labels}
    bundle = alarmist.copy(tmp_path / "bundle", alarmist.manifest.model_copy(update=changes))
    (tmp_path / "1.png").write_bytes(films.png())
    (tmp_path / "2.png").write_bytes(films.png(np.zeros((256, 256), "u1")))
    (tmp_path / "films.csv").write_text(f"path,label,split\n1.png,{labels[0]},test\n2.png,=b,test\n")
    printed = run(
        "evaluate", tmp_path / "films.csv", "--model", bundle.folder, "--out", tmp_path, "--record"
    ).output
    assert list(figures_in(tmp_path)["refusals"]) == ["=b"]
    assert labels[0] in printed
    assert "routine" not in printed
    assert "does not remember its films" in printed
    assert '"\'=b"' in (tmp_path / "predictions.csv").read_text(encoding="utf-8")
    for name in ("report.html", f"bundle/{CARD}"):
        assert "<b>" not in (tmp_path / name).read_text(encoding="utf-8")


def test_calibrate_needs_only_the_base_install_and_writes_a_bundle_to_serve(calibrated, alarmist):
    new, printed, imported = calibrated
    assert imported & {"numpy", *TRAINING_EXTRA} == {"numpy"}
    assert new.manifest.version.startswith("0.1+")
    assert new.manifest.version != alarmist.manifest.version
    assert new.manifest.thresholds == alarmist.manifest.thresholds
    assert "Left out 1 films that the model refuses" in printed
    assert printed.index("Sick films missed") < printed.index("PPV") < printed.index("Accuracy")
    assert [summary.films for summary in summaries_in(new.manifest).values()] == [50]
    assert authored_text(new).strip() == authored_text(alarmist).strip()


def test_readers_verdicts_calibrate_a_model_with_no_films(client, ward, alarmist, tmp_path, monkeypatch):
    for number in range(20):
        for label, is_sick in (("Lung Opacity", True), ("Normal", False)):
            pixels = decode((ward / label / f"{number}.png").read_bytes()).pixels
            station = "ER" if number % 4 else "ICU"
            stow(client, film(pixels, PatientID=f"{label}-{number}", StationName=station)).raise_for_status()
            (study,) = listed(client)
            names = [spec.name for spec in client.app.state.services.pipeline.findings]
            findings = dict.fromkeys([*names, "other"], False) | {"opacity": is_sick}
            client.app.state.services.repository.apply(
                MarkedRead(study["id"], "ann", False, findings=findings)
            )
    monkeypatch.setenv("CXR_TRIAGE_DATA_DIR", str(tmp_path / "data"))
    result = run("calibrate", "--from-verdicts", "--model", alarmist.folder, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    records = [Record(ward / label / "24.png", "", "") for label in ("Lung Opacity", "Normal")]
    scored = Scorer(Bundle.open(tmp_path / "out")).score(records)
    assert [each.priority for each in scored] == ["urgent", "routine"]

    evaluation = tmp_path / "evaluation"
    result = run("evaluate", ward, "--model", tmp_path / "out", "--copies", 0, "--out", evaluation)
    assert result.exit_code == 0, result.output
    assert figures_in(evaluation)["left_out"] == 40

    again = ("calibrate", "--from-verdicts", "--model", alarmist.folder, "--out", tmp_path / "again")
    assert "on 30 films of the readers' verdicts, only er" in run(*again, "--only", "ER").output
    assert run(*again, "--split", "val").exit_code == 2


def test_two_models_are_compared_on_the_films_that_neither_has_seen(ward, calibrated, alarmist, tmp_path):
    fill(tmp_path / "data/opacity", 2, sick=True, start=25)
    fill(tmp_path / "data/normal", 3, start=25)
    seen = decode((ward / "Normal/0.png").read_bytes()).pixels
    (tmp_path / "data/normal/saved again.png").write_bytes(films.picture(seen, compress_level=9))
    options = [
        "--model",
        calibrated[0].folder,
        "--against",
        alarmist.folder,
        "--copies",
        0,
        "--out",
        tmp_path,
    ]
    assert "1 more were left out" in run("evaluate", tmp_path / "data", *options).output
    summary = figures_in(tmp_path)
    assert (summary["films"], summary["left_out"]) == (5, 1)
    assert summary["comparison"]["differences"]["normal_not_routine"]["value"] == -1
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = [
            (row["has_opacity"], row["priority"], row["against_priority"]) for row in csv.DictReader(file)
        ]
    assert rows == [("0", "routine", "urgent")] * 3 + [("1", "urgent", "urgent")] * 2


def test_a_tenth_of_the_films_that_calibrated_a_bundle_is_no_test(ward, calibrated, tmp_path):
    options = [ward, "--model", calibrated[0].folder, "--split", "test", "--copies", 0, "--out", tmp_path]
    with pytest.raises(SetupError, match="fitted on all 3"):
        run("evaluate", *options, "--without", "normal")
    assert "WARNING: the model was fitted on" in run("evaluate", *options, "--include-seen").output


def test_calibrate_writes_nothing_and_fails_if_it_finds_nothing_better(alarmist, tmp_path):
    fill(tmp_path / "data/normal", 30)
    result = run("calibrate", tmp_path / "data", "--model", alarmist.folder, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "19 with opacity" in result.output
    assert "To serve it" not in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["calibrate", "--offset", "flu=1"], "no label flu"),
        (["calibrate", "--without", "rsna"], "No collection, site or label is named rsna"),
        (["calibrate", "--label", "normal=NAD"], r"unknown: nad \(26\).*--label nad=normal"),
        (["evaluate", "--label", "normal=Inconclusive"], "unknown: inconclusive"),
        (["evaluate", "--model", "nothing"], "neither a bundle's folder nor one of"),
        (["evaluate", "--split", "holdout"], "The data has: test, train, val"),
    ],
)
def test_a_wrong_option_or_label_is_refused_before_anything_is_written(ward, tmp_path, arguments, cause):
    with pytest.raises(SetupError, match=cause):
        run(*arguments, ward, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten_unasked_and_no_version_is_reused(ward, alarmist, tmp_path):
    def write(name, **options):
        return publish(alarmist, tmp_path / name, seen=SeenFilms(), **options).manifest.version

    with pytest.raises(SetupError, match="not empty"):
        run("calibrate", ward, "--out", ward, "--overwrite")
    assert write("a", version="7") == "7"
    with pytest.raises(SetupError, match="--overwrite"):
        write("a")
    for name in "ab":
        with pytest.raises(SetupError, match=f"already {DEFAULT_MODEL} 7"):
            write(name, version="7", overwrite=True)
    assert write("a", overwrite=True) == alarmist.manifest.version
    assert write("a", overwrite=True, heads=alarmist.heads + 1) != alarmist.manifest.version


def test_twenty_thousand_films_are_remembered_in_little_room(ward, alarmist, tmp_path):
    digests = digest_files([ward / "Normal/0.png"])
    seen = SeenFilms(
        learned=digests | frozenset(np.random.default_rng(0).integers(2**40, size=40_000).tolist())
    )
    bundle = publish(alarmist, tmp_path / "bundle", seen=seen)
    assert (bundle.folder / SEEN).stat().st_size < 200_000
    assert SeenFilms.of(bundle) == seen
    assert seen.holds(digests)
    assert not seen.holds(digest_files([ward / "Normal/1.png"]))
