"""The routes that assess one film."""

import base64
import io
import tempfile

import numpy as np
import pydicom
import pytest
from PIL import Image

from cxr_triage.inference.manifest import FOUR_CLASSES
from tests import films

FORM = {"Content-Type": "multipart/form-data; boundary=b"}
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'


def predict(client, content=None, **query):
    response = client.post("/v1/predict", params=query, files={"file": content or films.png()})
    assert response.status_code == 200, response.text
    return response.json()


def assert_problem(response, status, code):
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert response.json()["detail"]


def test_a_prediction_is_whole_and_consistent(client):
    answer = predict(client)
    probabilities = answer["probabilities"]
    heatmap = np.array(answer["heatmap"])
    assert set(probabilities) == set(FOUR_CLASSES)
    assert sum(probabilities.values()) == pytest.approx(1)
    assert answer["label"] == answer["explained"] == max(probabilities, key=probabilities.get)
    assert answer["priority"] in ("stat", "urgent", "routine")
    assert 0 <= answer["urgency"] <= 1
    assert heatmap.ndim == 2
    assert 0 <= heatmap.min() <= heatmap.max() <= 1
    assert answer["model"]["name"] == "ssl-transfer"
    assert "not looked for" in answer["limits"]
    assert "opacity" in [finding["name"] for finding in answer["findings"]]
    assert not {"overlay", "dicom"} & answer.keys()


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded", "application/json", "image/png"])
def test_a_raw_body_of_any_type_gets_the_answer_of_a_form(client, kind):
    response = client.post("/v1/predict", content=films.png(), headers={"Content-Type": kind} if kind else {})
    assert response.json() == predict(client)


def test_other_form_fields_and_odd_file_names_do_not_matter(client):
    response = client.post(
        "/v1/predict", data={"note": "x"}, files={"file": ('é; name="a".txt', films.png())}
    )
    assert response.json() == predict(client)


def test_a_large_upload_never_touches_the_disk(client, monkeypatch):
    monkeypatch.delattr(tempfile, "_mkstemp_inner")
    monkeypatch.delattr(tempfile, "TemporaryFile")
    assert predict(client, films.dicom(films.chest(1400)))["priority"]


def test_priority_belongs_to_the_film(client, pipeline):
    plain = predict(client)
    binary = predict(client, task="binary")
    assert binary["probabilities"].keys() == {"covid", "not_covid"}
    assert binary["probabilities"]["covid"] == plain["probabilities"]["covid"]
    for name, session in pipeline.sessions.items():
        named = predict(client, model=name)
        assert (named["model"]["name"], tuple(named["probabilities"])) == (name, session.manifest.labels)
        assert (named["priority"], named["urgency"]) == (binary["priority"], plain["urgency"])


def test_any_class_can_be_explained(client):
    answers = [predict(client, explain=label) for label in FOUR_CLASSES]
    assert tuple(answer["explained"] for answer in answers) == FOUR_CLASSES
    assert len({str(answer["heatmap"]) for answer in answers}) > 1
    assert len({answer["label"] for answer in answers}) == 1


def test_sides_are_the_patients_when_dicom_gives_the_orientation(client):
    image = predict(client, films.dicom())["involvement"]
    patient = predict(client, films.dicom(PatientOrientation=["L", "F"]))["involvement"]
    assert (image["sides"], patient["sides"]) == ("image", "patient")
    assert (patient["left"], patient["right"]) == (image["right"], image["left"])


def test_a_negative_is_turned_back_and_said_to_be(client):
    assert predict(client, films.png(255 - films.chest())) == predict(client) | {"inverted": True}


def test_the_overlay_is_one_picture_by_either_route(client):
    response = client.post("/v1/overlay?explain=covid", content=films.png())
    assert response.headers["content-type"] == "image/jpeg"
    url = predict(client, overlay=True, explain="covid")["overlay"]
    assert url == f"data:image/jpeg;base64,{base64.b64encode(response.content).decode()}"
    picture = Image.open(io.BytesIO(response.content))
    height, width = films.chest().shape
    assert picture.height / picture.width > height / width  # The caption lies under the film.


def test_dicom_results_lie_in_the_films_study(client):
    source = films.dataset()
    results = predict(client, films.write(source), dicom=True)["dicom"]
    assert [result["kind"] for result in results] == ["report", "overlay"]
    for result in results:
        dataset = pydicom.dcmread(io.BytesIO(base64.b64decode(result["content"])))
        assert dataset.StudyInstanceUID == source.StudyInstanceUID
        assert dataset.SOPInstanceUID == result["sop_instance_uid"]


def test_different_overlays_have_different_uids(client):
    film = films.dicom()
    usual = predict(client, film, dicom=True)
    uids = {
        label: predict(client, film, dicom=True, explain=label)["dicom"][1]["sop_instance_uid"]
        for label in usual["probabilities"]
    }
    assert len(set(uids.values())) == len(uids)
    assert usual["dicom"][1]["sop_instance_uid"] not in uids.values()  # It shows the findings instead.


@pytest.mark.parametrize(
    ("query", "code"),
    [
        ("model=other", "unknown_model"),
        ("task=other", "invalid_request"),
        ("explain=other", "unknown_class"),
        ("task=binary&explain=normal", "unknown_class"),
        ("dicom=true", "not_dicom"),
        ("modle=generative-fsl", "unknown_parameter"),
    ],
)
def test_what_is_not_on_offer_is_refused(client, query, code):
    assert_problem(client.post(f"/v1/predict?{query}", content=films.png()), 400, code)


@pytest.mark.parametrize(
    ("method", "url", "advice"),
    [
        ("POST", "/v1/predict?modle=x", "The nearest is `model`."),
        ("POST", "/v1/overlay?task=binary&Explain=covid", "The nearest is `explain`."),
        ("GET", "/v1/worklist?priorty=stat", "The nearest is `priority`."),
        ("GET", "/v1/models?name=x", "This route takes none."),
    ],
)
def test_a_misspelt_parameter_is_told_the_nearest_name(client, method, url, advice):
    response = client.request(method, url)
    assert_problem(response, 400, "unknown_parameter")
    assert response.json()["detail"].endswith(advice)


def test_probes_and_cache_busters_may_add_parameters(client):
    assert client.get("/healthz?from=balancer").status_code == 200
    assert client.get("/v1/models?_=1767225600").status_code == 200


def test_a_wrong_task_is_told_the_right_ones_and_no_more(client):
    detail = client.post("/v1/predict?task=other").json()["detail"]
    assert detail == "query.task: Input should be 'four-class' or 'binary'."


@pytest.mark.parametrize("route", ["/v1/predict", "/v1/overlay"])
def test_a_file_that_cannot_be_assessed_gets_its_cause(client, route):
    assert_problem(client.post(route), 400, "empty_file")
    assert_problem(client.post(route, content=b"Dear colleague, ..."), 415, "not_an_image")
    assert_problem(client.post(route, content=films.png()[:5000]), 400, "truncated_file")
    assert_problem(client.post(route, content=films.dicom(Modality="CT")), 422, "not_chest")


def test_a_bad_form_gets_its_cause(client):
    def post(**upload):
        return client.post("/v1/predict", **upload)

    assert_problem(post(files={"image": films.png()}), 400, "missing_file")
    assert_problem(post(files=[("file", films.png())] * 2), 400, "too_many_files")
    assert_problem(post(files=[("note", b"x")] * 17), 413, "too_many_parts")
    assert_problem(post(content=FILE_PART + films.png(), headers=FORM), 400, "malformed_multipart")
    assert_problem(post(content=b"--b\r\n\0", headers=FORM), 400, "malformed_multipart")
    assert_problem(
        post(content=b"x", headers={"Content-Type": "multipart/form-data"}), 400, "malformed_multipart"
    )


def test_wrong_routes_and_methods_are_problems_too(client):
    assert_problem(client.get("/v2/predict"), 404, "not_found")
    assert_problem(client.get("/v1/predict"), 405, "method_not_allowed")
    assert client.get("/v1/predict").headers["allow"] == "POST"


def test_models_and_readiness_tell_what_runs(client, pipeline):
    models = {model["name"]: model for model in client.get("/v1/models").json()["models"]}
    assert models.keys() == pipeline.sessions.keys()
    assert [name for name, model in models.items() if model["default"]] == ["ssl-transfer"]
    assert models["ssl-transfer"]["tasks"] == ["four-class", "binary"]
    looked_for = [finding["name"] for finding in models["ssl-transfer"]["findings"]]
    assert looked_for == [finding["name"] for finding in predict(client)["findings"]]
    assert client.get("/readyz").json()["provider"] == "CPUExecutionProvider"
