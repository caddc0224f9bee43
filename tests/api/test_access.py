"""Keys, roles, and requests from other origins."""

import re

import pytest

from tests import films

OPEN = {"/healthz", "/readyz", "/metrics"}


@pytest.fixture
def keyed(make_client):
    return make_client(API_KEYS="first, ward:second")


def test_every_route_but_health_and_metrics_needs_a_key(keyed):
    paths = keyed.get("/openapi.json").json()["paths"]
    assert {"/v1/predict", "/v1/worklist", "/dicomweb/studies"} <= paths.keys()
    for path, methods in paths.items():
        for method in methods:
            response = keyed.request(method, re.sub(r"{\w+}", "1", path))
            assert response.status_code == (200 if path in OPEN else 401), (method, path)


@pytest.mark.parametrize(
    ("roles", "allowed"),
    [
        ("sender:", {"dicomweb"}),
        ("reader:", {"worklist", "monitoring"}),
        ("operator:", {"deliveries", "audit", "monitoring"}),
        ("Sender + reader:", {"dicomweb", "worklist", "monitoring"}),
        ("", {"dicomweb", "worklist", "deliveries", "audit", "monitoring"}),
    ],
)
def test_a_key_reaches_the_routes_of_its_roles_and_no_others(make_client, roles, allowed):
    client = make_client(API_KEYS=f"name:{roles}secret")
    reached = set()
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods if path not in OPEN else ():
            response = client.request(method, re.sub(r"{\w+}", "1", path), auth=("", "secret"))
            if response.status_code != 403:
                reached.add(path.removeprefix("/v1").split("/")[1])
    assert reached == allowed | {"predict", "overlay", "models"}


def test_a_refused_role_is_told_which_one_it_needs(make_client):
    response = make_client(API_KEYS="pacs:sender:secret").get("/v1/worklist", auth=("", "secret"))
    assert (response.status_code, response.json()["code"]) == (403, "forbidden")
    assert "reader" in response.json()["detail"]


def test_a_key_is_a_bearer_token_or_a_basic_password(keyed):
    for header in ("Bearer first", "bearer second"):
        assert keyed.get("/v1/models", headers={"Authorization": header}).status_code == 200
    assert keyed.get("/v1/models", auth=("anyone", "second")).status_code == 200
    assert keyed.get("/v1/models", auth=("second", "")).status_code == 401


def test_anything_else_is_no_key(keyed):
    for header in (
        b"Bearer",
        b"Bearer firs",
        b"Bearer ward",
        b"first",
        b"Bearer \xe9",
        b"Basic a",
        b"Basic \xe9",
    ):
        response = keyed.get("/v1/models", headers={"Authorization": header})
        assert (response.status_code, response.json()["code"]) == (401, "unauthorized"), header


def test_a_pacs_is_challenged_for_its_password_and_a_browser_is_not(keyed):
    assert "Basic" in keyed.post("/dicomweb/studies").headers["www-authenticate"]
    assert keyed.post("/v1/predict").headers["www-authenticate"].startswith("Bearer")


def test_without_keys_only_this_machines_names_are_answered(client):
    for host in ("localhost:8000", "127.0.0.1:8000", "[::1]:8000", "LOCALHOST"):
        assert client.get("/v1/models", headers={"Host": host}).status_code == 200
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:8000", "192.0.2.1"):
        assert client.get("/v1/models", headers={"Host": host}).json()["code"] == "foreign_host"


@pytest.mark.parametrize(
    "page",
    [
        {"Origin": "https://example.test"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_a_page_on_another_origin_cannot_write(client, keyed, page):
    assert client.post("/v1/predict", headers=page).json()["code"] == "cross_origin"
    assert keyed.post("/v1/predict", headers=page, auth=("", "first")).json()["code"] == "cross_origin"


def test_a_page_on_another_origin_may_link_but_not_embed(client):
    def fetch(destination):
        return client.get("/docs", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination})

    assert [fetch(kind).status_code for kind in ("document", "iframe", "image")] == [200, 403, 403]


def test_own_pages_and_bearer_clients_are_served(client, keyed):
    own = client.post("/v1/predict", content=films.png(), headers={"Origin": "http://localhost"})
    assert (own.status_code, own.headers["cache-control"]) == (200, "no-store")
    elsewhere = {"Host": "triage.example.test", "Origin": "https://ris.example.test"}
    assert keyed.get("/v1/models", headers=elsewhere | {"Authorization": "Bearer first"}).status_code == 200
