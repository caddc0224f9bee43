import csv
import io
import json

import pytest
from PIL import Image

from tests import films


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    return write


def test_json_gives_the_services_answer(run, write, client):
    film = films.dicom()
    write("IM1", film)
    result = run("predict", "IM1", "--format=json", "--task=binary", "--explain=covid", DEVICE="cpu")
    served = client.post("/v1/predict?task=binary&explain=covid", content=film).json()
    assert json.loads(result.stdout) == [{"file": "IM1", **served}]
    assert (result.returncode, result.stderr) == (0, "")


def test_folders_are_searched_and_overlays_never_collide(run, write, tmp_path):
    names = ["in/a/film.dcm", "in/a/film.png", "in/b/film.png"]
    for name in [*names, "in/.DS_Store", "in/DICOMDIR", "in/out/earlier.overlay.jpg"]:
        write(name, films.png())
    (tmp_path / "in/b/loop").symlink_to(tmp_path / "in")
    rows = json.loads(run("predict", "in", names[0], "--overlays=in/out", "--format=json").stdout)
    assert [row["file"] for row in rows] == names
    assert [row["overlay_file"] for row in rows] == [f"in/out/{name[3:]}.overlay.jpg" for name in names]
    for row in rows:
        with Image.open(tmp_path / row["overlay_file"]) as overlay:
            assert overlay.mode == "RGB"


def test_overlays_keep_the_subfolder_even_if_it_is_the_only_one(run, write):
    write("films/a/IM1", films.png())
    for given, overlay in (("films", "out/a/IM1.overlay.jpg"), ("films/a/IM1", "out/IM1.overlay.jpg")):
        (row,) = json.loads(run("predict", given, "--overlays=out", "--format=json").stdout)
        assert row["overlay_file"] == overlay


def test_csv_has_a_row_for_each_file_and_no_formula(run, write):
    write("=SUM(1,2).png", films.png())
    write("notes\udcff.txt", b"Dear colleague, ...")
    result = run("predict", ".", "missing.dcm", "--format=csv")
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
    assert result.returncode == 1


def test_the_table_shows_causes_and_keeps_names_plain(run, write):
    write("film\x1b[2J.png", films.png())
    write("empty", b"")
    table = run("predict", ".").stdout
    assert table.startswith("PRIORITY")
    assert r"film\x1b[2J.png" in table
    assert "empty: The file is empty." in table
    assert "Pneumothorax" in table
    assert "default model" not in table


def test_the_table_says_whose_priority_stands_beside_another_models_finding(run, write):
    write("film.png", films.png())
    note = run("predict", "film.png", "--model=generative-fsl").stdout.splitlines()[-1]
    assert note.startswith("Only the finding is from generative-fsl. Priority")
    assert "the default model, ssl-transfer" in note


def test_a_wrong_choice_is_one_line_and_no_rows(run):
    result = run("predict", "film.png", "--model=other", "--format=csv")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("cxr-triage: There is no such model.")
