"""A real server, called as its schema allows and through `/docs` in a browser."""

import re

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from tests import films
from tests.page.browser import chromium
from tests.sending import film, listed
from tests.server import Server

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@schemathesis.serializer('multipart/related; type="application/dicom"')
def as_is(_, value):
    return bytes(value.data) if hasattr(value, "data") else str(value).encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    with Server(folder / "log", DATA_DIR=folder) as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    return schemathesis.openapi.from_url(f"{server.url}/openapi.json")


def test_generated_requests_get_documented_answers(api):
    @settings(
        max_examples=8,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(data=strategies.data())
    def check(cases, data):
        case = data.draw(cases)
        # Hypothesis borrows strings from the source, and one of these would make the HTTP itself malformed.
        assume(not {name.lower() for name in case.headers} & {"content-length", "transfer-encoding", "host"})
        case.call_and_validate(checks=CHECKS)

    operations = [result.ok() for result in api.get_all_operations()]
    assert len(operations) > 10
    for operation in operations:
        check(strategies.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode))


def test_a_real_prediction_fits_its_schema(server, api):
    response = server.http.post("/v1/predict?overlay=true&dicom=true", content=films.dicom())
    assert response.status_code == 200
    api["/v1/predict"]["POST"].validate_response(response)


def test_the_docs_page_needs_nothing_from_elsewhere(server):
    links = re.findall(r'(?:src|href)="([^"]+)"', server.http.get("/docs").text)
    assert len(links) == 3
    assert all(httpx.URL(link).is_relative_url for link in links)
    assert [server.http.get(link).status_code for link in links] == [200] * 3
    assert "not a cleared medical device" in server.http.get("/openapi.json").text


def open_operation(page, operation_id):
    """Open one operation and close the last, since Swagger UI redraws all that are open at each change."""
    for earlier in page.locator(".opblock.is-open .opblock-summary-control").all():
        earlier.click()
    operation = page.locator(f".opblock[id$='-{operation_id}']")
    operation.locator(".opblock-summary-control").click()
    return operation


def execute(page, operation):
    """Press Execute, and return the response."""
    with page.expect_response(lambda response: response.request.method != "GET") as answer:
        operation.locator("button.execute").click()
    return answer.value


def choose_file(page, operation, file):
    operation.locator("input[type=file]").set_input_files(file)
    page.wait_for_timeout(500)  # Swagger UI takes a change in after a pause, and shows no sign of it.


def test_a_study_can_be_sent_and_marked_from_the_docs_page_and_reset_sends_no_film(server, tmp_path):
    file = tmp_path / "film.dcm"
    file.write_bytes(film(PatientID="from-docs"))
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{server.url}/docs")

        store = open_operation(page, "store_films")
        choose_file(page, store, file)
        assert execute(page, store).status == 200
        (study,) = (study for study in listed(server.http) if study["patient_id"] == "from-docs")

        mark = open_operation(page, "mark_read")
        mark.get_by_placeholder("study_id").fill(study["id"])
        page.wait_for_timeout(500)
        assert execute(page, mark).status == 200

        predict = open_operation(page, "predict")
        choose_file(page, predict, file)
        predict.locator("button.reset").click()
        page.wait_for_timeout(500)
        statuses = []
        page.on(
            "response", lambda response: "/v1/predict" in response.url and statuses.append(response.status)
        )
        predict.locator("button.execute").click()
        choose_file(page, predict, file)
        execute(page, predict)
        assert statuses == [200]
