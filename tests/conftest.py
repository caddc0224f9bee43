"""The fixtures that all tests share."""

import itertools
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from cxr_triage.cores import usable_cores
from tests.machine import need
from tests.parts import Orthanc, Receiver
from tests.postgres import postgres_server, postgres_url  # noqa: F401
from tests.server import Server

for _name in [name for name in os.environ if name.startswith("CXR_TRIAGE_")]:
    if not _name.startswith("CXR_TRIAGE_TEST_"):  # A developer's own PACS or database is never touched.
        del os.environ[_name]

# The tests start Python hundreds of times, and without kept bytecode each start would compile every library.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers fill the cores, so further threads would only spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_xdist_auto_num_workers(config):
    """Use a worker for each core, up to eight. A worker's output cannot be shown, so `-s` uses none."""
    cores = usable_cores()
    return 0 if config.option.capture == "no" or cores == 1 else min(cores, 8)


@pytest.fixture(scope="session")
def public_films():
    """Give the folder of the public films. Without it the test is skipped."""
    return Path(os.environ.get("CXR_TRIAGE_TEST_DATA") or pytest.skip("needs the public films"))


@pytest.fixture(scope="session")
def pipeline():
    """Load the shipped models once, on the CPU."""
    from cxr_triage.settings import Settings
    from cxr_triage.triage.pipeline import open_pipeline

    return open_pipeline(Settings(device="cpu"))


@pytest.fixture
def certificate(tmp_path):
    """Make a certificate for 127.0.0.1 in one file with its key, and apart as `cert.pem` and `key.pem`."""
    request = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=triage"
    command = [need("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    both = tmp_path / "tls.pem"
    both.write_text((tmp_path / "key.pem").read_text() + (tmp_path / "cert.pem").read_text())
    return both


@pytest.fixture
def make_client(pipeline, tmp_path, monkeypatch):
    """Start the service in this process. It takes `CXR_TRIAGE_*` variables, without the prefix."""
    from fastapi.testclient import TestClient

    from cxr_triage.api.application import create_app
    from cxr_triage.runtime.services import Services
    from cxr_triage.runtime.settings import ServiceSettings

    def make(**variables):
        with monkeypatch.context() as patch:
            for name, value in {"DATA_DIR": tmp_path / "data", **variables}.items():
                patch.setenv(f"CXR_TRIAGE_{name}", str(value))
            services = stack.enter_context(Services(ServiceSettings.load(), pipeline))
            return stack.enter_context(TestClient(create_app(services), base_url="http://localhost"))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def client(make_client):
    """Give a client of the service with its default settings."""
    return make_client()


@pytest.fixture
def serve(tmp_path):
    """Start `cxr-triage serve` and wait for it. It takes `port`, and variables like `make_client`."""
    logs = (tmp_path / f"server-{number}.log" for number in itertools.count())

    def start(**variables):
        return stack.enter_context(Server(next(logs), **{"DATA_DIR": tmp_path / "data", **variables}))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def receiver():
    """Start a web server that keeps each request."""
    with Receiver() as server:
        yield server


@pytest.fixture
def orthanc(tmp_path):
    """Start a real PACS."""
    pacs = Orthanc(tmp_path / "orthanc")
    yield pacs.start()
    pacs.http.close()
    pacs.kill()
