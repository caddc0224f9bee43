"""One small real server, under clients that are too many, too slow or gone."""

import http.client
import json
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from cxr_triage.errors import OverloadedError
from cxr_triage.settings import MIB
from tests import films
from tests.server import Server, metric, wait_for

TIMEOUT = 1.5
BAD_FORM = {"Content-Type": "multipart/form-data"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stress")
    limits = {"MAX_QUEUE": 8, "MAX_FILM_MIB": 4, "MAX_BUFFERED_MIB": 10, "CLIENT_TIMEOUT": TIMEOUT}
    with Server(folder / "log", DATA_DIR=folder, WORKERS=1, **limits) as server:
        server.http.headers["Connection"] = "close"
        yield server


@pytest.fixture
def begin(server):
    """Open a request that declares `length` bytes, and send `body`. Afterwards nothing may be held."""

    def begin(length, body=b"", *, headers="", path="/v1/predict"):
        connection = stack.enter_context(server.connect())
        size = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        connection.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}{size}\r\n\r\n".encode() + body
        )
        return connection

    with ExitStack() as stack:
        yield begin
    wait_for(lambda: metric(server.http, "buffered_bytes") == metric(server.http, "queue_films") == 0)
    assert not [line for line in server.logs() if line["level"] == "error"]


def answer(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response).get("code"), response.getheader("Retry-After")


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


def test_a_declared_excess_is_refused_before_it_is_sent(begin):
    assert answer(begin(2**40)) == (413, "file_too_large", None)
    assert begin(5 * MIB, headers="Expect: 100-continue\r\n").recv(12) == b"HTTP/1.1 413"


def test_an_undeclared_excess_is_refused_as_it_streams(begin):
    chunk = b"100000\r\n" + bytes(MIB) + b"\r\n"
    assert answer(begin(None, chunk * 5)) == (413, "file_too_large", None)


def test_a_client_that_reads_only_after_sending_still_gets_its_refusal(server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        direct.open(f"{server.url}/v1/predict", bytes(40 * MIB))
    with refusal.value as response:
        assert response.status == 413


def test_overload_is_refused_while_the_rest_is_served(server, begin):
    film = films.png()
    connections = [begin(len(film), film[:-1]) for _ in range(40)]
    for connection in connections:
        connection.sendall(film[-1:])
    assert server.http.get("/healthz").status_code == 200
    answers = [answer(connection) for connection in connections]
    assert set(answers) == {(200, None, None), (503, "overloaded", "1")}
    assert answers.count((200, None, None)) >= 9


def test_a_full_queue_refuses_a_film_before_its_body_is_read(make_client, pipeline, monkeypatch):
    client = make_client(WORKERS=1, MAX_QUEUE=1)
    free = threading.Event()
    assess = pipeline.assess
    monkeypatch.setattr(pipeline, "assess", lambda film, **choice: free.wait(30) and assess(film, **choice))
    with ThreadPoolExecutor(2) as senders:
        admitted = [senders.submit(client.post, "/v1/predict", content=films.png()) for _ in range(2)]
        wait_for(lambda: metric(client, "queue_films") == 1)
        # Were the body looked at, it would get a 400.
        refused = [client.post(route, headers=BAD_FORM) for route in ("/v1/predict", "/v1/overlay")]
        others = [client.get(route).status_code for route in ("/healthz", "/readyz", "/v1/worklist")]
        with pytest.raises(OverloadedError):  # The listeners' threads share the same queue.
            client.app.state.services.receive(films.dicom())
        free.set()
    assert [(r.json()["code"], r.headers["retry-after"]) for r in refused] == [("overloaded", "1")] * 2
    assert metric(client, "requests_total", route="/v1/overlay", status="503") == 1
    assert others == [200] * 3
    assert [sent.result().status_code for sent in admitted] == [200] * 2
    assert client.post("/v1/predict", headers=BAD_FORM).status_code == 400


def test_bytes_in_flight_are_bounded(begin):
    connections = [begin(4 * MIB, bytes(4 * MIB - 1)) for _ in range(4)]
    assert {answer(connection)[1] for connection in connections} == {"overloaded", "upload_timeout"}


def test_stalled_uploads_lock_nobody_out_and_are_dropped(server, begin):
    stalled = [begin(4 * MIB, b"x") for _ in range(30)]
    assert server.http.post("/v1/predict", content=films.png()).status_code == 200
    for connection in stalled:
        assert answer(connection) == (408, "upload_timeout", None)
        assert is_closed(connection)


def test_a_slow_upload_that_keeps_moving_is_served(begin):
    film = films.png()
    connection = begin(len(film))
    step = len(film) // 4 + 1
    for start in range(0, len(film), step):
        time.sleep(TIMEOUT / 3)
        connection.sendall(film[start : start + step])
    assert answer(connection)[0] == 200


def test_silent_connections_and_unfinished_headers_are_dropped(server):
    with server.connect() as silent, server.connect() as unfinished:
        unfinished.sendall(b"POST /v1/predict HTTP/1.1\r\nHost: local")
        assert is_closed(silent)
        assert is_closed(unfinished)


def test_endless_headers_are_refused(server):
    with server.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 66_000)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_films_whose_clients_have_left_are_not_assessed(server, begin):
    film = films.png()
    before = metric(server.http, "films_total")
    connections = [begin(len(film), film[:-1]) for _ in range(8)]
    wait_for(lambda: metric(server.http, "buffered_bytes") == 8 * (len(film) - 1))
    for connection in connections:
        connection.sendall(film[-1:])
        connection.close()
    wait_for(lambda: metric(server.http, "buffered_bytes") == 0)
    assert metric(server.http, "films_total") - before < 8
    assert metric(server.http, "requests_total", status="499") > 0


def test_a_json_body_is_kept_small(make_client):
    client = make_client(API_KEYS="key")

    @client.app.post("/note")
    def note(text: dict):
        return text

    assert client.post("/note", json={"a": "b"}).status_code == 200
    assert client.post("/note", json={"a": "b" * 70_000}).json()["code"] == "body_too_large"
