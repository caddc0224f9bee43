import re

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from tests import films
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
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(data=strategies.data())
    def check(cases, data):
        data.draw(cases).call_and_validate(checks=CHECKS)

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
