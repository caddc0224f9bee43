"""`cxr-triage serve`: starting, refusing to start, crashing and stopping."""

import os
import platform
import shutil
import signal
import socket

import httpx
import psutil
import pytest

from cxr_triage.inference.bundle import SHIPPED, WEIGHTS
from tests import films
from tests.server import metric, wait_for


def assert_stops_with(result, words):
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert words in result.stderr


def refuses_connections(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_without_keys_only_loopback_is_served(run):
    assert_stops_with(run("serve", "--host", "0.0.0.0", "--port", 0), "loopback only")


def test_a_bad_setting_stops_start_up(run):
    assert_stops_with(run("serve", "--port", 0, DEVICE="tpu"), "CXR_TRIAGE_DEVICE")
    assert_stops_with(run("serve", "--port", 0, TLS_CERT=__file__), "CXR_TRIAGE_TLS_CERT")
    assert_stops_with(run("serve", "--port", 0, API_KEY="secret"), "The nearest is CXR_TRIAGE_API_KEYS")


def test_a_port_in_use_stops_start_up(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_stops_with(run("serve", "--port", taken.getsockname()[1]), "Cannot listen")


def test_a_damaged_bundle_stops_start_up(run, tmp_path):
    folder = shutil.copytree(SHIPPED / "ssl-transfer", tmp_path / "bundle")
    os.truncate(folder / WEIGHTS, 1000)
    assert_stops_with(run("serve", "--port", 0, MODELS_DIR=folder), f"{WEIGHTS} does not match")


def test_sigterm_finishes_the_work_in_flight(serve):
    server = serve()
    film = films.png()
    with server.connect() as connection:
        head = f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(film)}\r\n\r\n"
        connection.sendall(head.encode() + film[:1000])
        wait_for(lambda: metric(server.http, "buffered_bytes"))
        server.process.terminate()
        wait_for(lambda: refuses_connections(server))
        connection.sendall(film[1000:])
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert server.process.wait(30) == 0


def test_a_crash_is_survived_and_the_supervisor_leaves_no_orphan(serve):
    server = serve()
    crashed = server.worker_pid
    os.kill(crashed, signal.SIGSEGV)
    wait_for(lambda: any(line.get("status") == -signal.SIGSEGV for line in server.logs()))
    assert server.http.post("/v1/predict", content=films.png()).status_code == 200
    assert server.worker_pid != crashed
    server.process.kill()
    wait_for(lambda: refuses_connections(server))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Needs glibc.")
def test_the_memory_that_large_films_took_is_given_back(serve):
    server = serve(WORKERS=2)
    large = films.dicom(films.chest(4000))
    server.http.post("/v1/overlay", content=films.dicom()).raise_for_status()
    worker = psutil.Process(server.worker_pid)
    before = worker.memory_info().rss
    for _ in range(4):
        server.http.post("/v1/overlay", content=large).raise_for_status()
    wait_for(lambda: worker.memory_info().rss < before + len(large) / 2, seconds=10)


def test_with_a_certificate_the_port_speaks_only_https(serve, certificate):
    server = serve(TLS_CERT=certificate.with_name("cert.pem"), TLS_KEY=certificate.with_name("key.pem"))
    assert server.url.startswith("https://")
    assert server.http.post("/v1/predict", content=films.dicom()).status_code == 200
    with pytest.raises(httpx.TransportError):
        server.http.get(f"http://127.0.0.1:{server.port}/healthz")
