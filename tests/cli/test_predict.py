"""`cxr-triage predict`, run as a user would run it."""

import csv
import io
import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from cxr_triage.cli.commands import cli
from tests import films


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    return write


@pytest.fixture
def predict(pipeline, tmp_path, monkeypatch):
    """Run the command in this process and with its loaded models, which saves a second or two a call."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # The command would leave it set.
    monkeypatch.setattr("cxr_triage.cli.predict.open_pipeline", lambda settings: pipeline)
    return lambda *arguments: CliRunner().invoke(cli, ["predict", *arguments], catch_exceptions=False)


def test_json_gives_the_services_answer(run, write, client):
    film = films.dicom()
    write("IM1", film)
    result = run("predict", "IM1", "--format=json", "--task=binary", "--explain=covid", DEVICE="cpu")
    served = client.post("/v1/predict?task=binary&explain=covid", content=film).json()
    assert json.loads(result.stdout) == [{"file": "IM1", **served}]
    assert (result.returncode, result.stderr) == (0, "")


def test_folders_are_searched_and_overlays_never_collide(predict, write, tmp_path):
    names = ["in/a/film.dcm", "in/a/film.png", "in/b/film.png"]
    for name in [*names, "in/.DS_Store", "in/DICOMDIR", "in/out/earlier.overlay.jpg"]:
        write(name, films.png())
    (tmp_path / "in/b/loop").symlink_to(tmp_path / "in")
    rows = json.loads(predict("in", names[0], "--overlays=in/out", "--format=json").stdout)
    assert [row["file"] for row in rows] == names
    assert [row["overlay_file"] for row in rows] == [f"in/out/{name[3:]}.overlay.jpg" for name in names]
    for row in rows:
        with Image.open(tmp_path / row["overlay_file"]) as overlay:
            assert overlay.mode == "RGB"


def test_overlays_keep_the_subfolder_even_if_it_is_the_only_one(predict, write):
    write("films/a/IM1", films.png())
    for given, overlay in (("films", "out/a/IM1.overlay.jpg"), ("films/a/IM1", "out/IM1.overlay.jpg")):
        (row,) = json.loads(predict(given, "--overlays=out", "--format=json").stdout)
        assert row["overlay_file"] == overlay


def test_csv_has_a_row_for_each_file_and_no_formula(predict, write):
    write("=SUM(1,2).png", films.png())
    write("notes\udcff.txt", b"Dear colleague, ...")
    result = predict(".", "missing.dcm", "--format=csv")
    film, notes, missing = csv.DictReader(io.StringIO(result.stdout))
    assert (film["file"], film["error"]) == ("'=SUM(1,2).png", "")
    assert sum(float(value) for name, value in film.items() if name[:2] == "p_") == pytest.approx(
        1, abs=0.001
    )
    assert (notes["file"], notes["priority"], notes["error"]) == (
        r"notes\xff.txt",
        "not assessed",
        "not_an_image",
    )
    assert (missing["error"], missing["reason"]) == ("cannot_read", "No such file or directory.")
    assert result.exit_code == 1


def test_the_table_shows_causes_and_keeps_names_plain(predict, write):
    write("film\x1b[2J.png", films.png())
    write("empty", b"")
    table = predict(".").stdout
    assert table.startswith("PRIORITY")
    assert r"film\x1b[2J.png" in table
    assert "empty: The file is empty." in table
    assert "not looked for" in table
    assert "CLASS" not in table
    assert "COVID" not in table
    assert "default model" not in table


def test_the_table_says_whose_priority_stands_beside_another_models_class(predict, write):
    write("film.png", films.png())
    heading, *_, note = predict("film.png", "--model=generative-fsl").stdout.splitlines()
    assert "CLASS" in heading
    assert note.startswith("Only the class is from generative-fsl.")
    assert "the default model, ssl-transfer" in note


def test_a_wrong_choice_is_one_line_and_no_rows(run):
    result = run("predict", "film.png", "--model=other", "--format=csv")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("cxr-triage: There is no such model.")


def test_the_table_and_the_csv_give_the_findings_and_warnings_of_the_api(predict, write, client):
    film = films.dicom(PatientAge="007Y")
    write("child", film)
    served = client.post("/v1/predict", content=film).json()
    present = [finding for finding in served["findings"] if finding["present"]]
    codes = [warning["code"] for warning in served["warnings"]]
    assert "child" in codes

    (row,) = csv.DictReader(io.StringIO(predict("child", "--format=csv").stdout))
    assert row["findings"] == "|".join(finding["name"] for finding in present)
    assert row["warnings"] == "|".join(codes)
    for finding in served["findings"]:
        assert float(row[f"finding_{finding['name']}"]) == pytest.approx(finding["probability"], abs=1e-4)
        assert row[f"side_{finding['name']}"] == finding.get("side", "")

    heading, line, *notes = predict("child").stdout.splitlines()
    assert line[heading.index("WARNINGS") :].startswith(", ".join(codes))
    assert all(finding["words"] in line for finding in present)
    assert "child: The model is not validated on children." in notes


def test_no_overlong_name_or_unwritable_overlay_ends_the_run(run, write, tmp_path):
    longest = ["é" * 127 + ending for ending in "ab"]
    for name in [*longest, "blocked/film", "plain"]:
        write(f"in/{name}", films.png())
    write("out/blocked", b"A file stands where the folder should.")
    result = run("predict", "in", "in/" + "x" * 300, "--overlays=out", "--format=json")
    blocked, plain, first, second, impossible = json.loads(result.stdout)

    overlays = {row["overlay_file"] for row in (plain, first, second)}
    assert len(overlays) == 3
    assert all((tmp_path / overlay).is_file() for overlay in overlays)
    assert (blocked["priority"], "overlay_file" in blocked) == (plain["priority"], False)
    assert impossible["error"] == {"code": "cannot_read", "detail": "File name too long."}
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "Cannot write out/blocked/film.overlay.jpg" in result.stderr
