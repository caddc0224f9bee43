import re
import subprocess
import sys
from pathlib import Path

import pytest

import cxr_triage
from tests.films import dicom, leg, png

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def test_a_path_its_bytes_and_a_decoded_film_get_the_answer_of_the_service(client, tmp_path):
    file = tmp_path / "chest.dcm"
    file.write_bytes(dicom())
    served = client.post("/v1/predict", content=file.read_bytes()).json()
    for film in (file, str(file), file.read_bytes(), cxr_triage.decode(file)):
        assert cxr_triage.assess(film).to_dict() == served


def test_a_notebook_shows_the_overlay(client):
    assert cxr_triage.assess(png())._repr_jpeg_() == client.post("/v1/overlay", content=png()).content


def test_an_assessor_answers_with_another_model_or_task():
    assessor = cxr_triage.Assessor(device="cpu")
    assert assessor.assess(png(), model="generative-fsl").model.name == "generative-fsl"
    assert assessor.assess(png(), task="binary").probabilities.keys() == {"covid", "not_covid"}


@pytest.mark.parametrize(
    ("call", "error", "code"),
    [
        (lambda: cxr_triage.assess(b"text"), cxr_triage.UnreadableFilmError, "not_an_image"),
        (lambda: cxr_triage.assess(png(leg())), cxr_triage.NotFrontalChestError, "not_chest"),
        (lambda: cxr_triage.assess(png(), task="two"), cxr_triage.ChoiceError, "unsupported_task"),
        (lambda: cxr_triage.assess(png()).overlay(explain="x"), cxr_triage.ChoiceError, "unknown_class"),
        (lambda: cxr_triage.Assessor(default_model="x"), cxr_triage.ChoiceError, "unknown_model"),
    ],
)
def test_a_refusal_has_the_code_that_the_service_gives(call, error, code):
    with pytest.raises(error) as refusal:
        call()
    assert refusal.value.code == code


def test_every_public_name_is_documented_and_needs_no_server():
    script = (
        "import sys, cxr_triage\n"
        "assert all(getattr(cxr_triage, name).__doc__ for name in cxr_triage.__all__)\n"
        "print({'fastapi', 'sqlalchemy', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "films").mkdir()
    (tmp_path / "films" / "leg.png").write_bytes(png(leg()))
    (tmp_path / "chest.dcm").write_bytes(dicom())
    names = {}
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert names["assessment"].priority != "routine"
    assert names["priorities"] == ["not_assessed"]
