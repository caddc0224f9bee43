import itertools
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.server import Server

for _name in [name for name in os.environ if name.startswith("CXR_TRIAGE_")]:
    if not _name.startswith("CXR_TRIAGE_TEST_"):  # A developer's own PACS or database is never touched.
        del os.environ[_name]


@pytest.fixture(scope="session")
def public_films():
    """Their folder. Without it the test is skipped."""
    return Path(os.environ.get("CXR_TRIAGE_TEST_DATA") or pytest.skip("needs the public films"))


@pytest.fixture(scope="session")
def pipeline():
    from app.settings import Settings
    from app.startup import open_pipeline

    return open_pipeline(Settings(device="cpu"))


@pytest.fixture
def make_client(pipeline, tmp_path, monkeypatch):
    """Starts the service in this process. Takes `CXR_TRIAGE_*` variables, without the prefix."""
    from fastapi.testclient import TestClient

    from app.api.application import create_app
    from app.settings import Settings

    def make(**variables):
        with monkeypatch.context() as patch:
            for name, value in {"DATA_DIR": tmp_path / "data", **variables}.items():
                patch.setenv(f"CXR_TRIAGE_{name}", str(value))
            app = create_app(Settings.load(), pipeline)
            return stack.enter_context(TestClient(app, base_url="http://localhost"))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def client(make_client):
    return make_client()


@pytest.fixture
def serve(tmp_path):
    """Starts `cxr-triage serve` and waits for it. Takes `port`, and variables like `make_client`."""
    logs = (tmp_path / f"server-{number}.log" for number in itertools.count())

    def start(**variables):
        return stack.enter_context(Server(next(logs), **{"DATA_DIR": tmp_path / "data", **variables}))

    with ExitStack() as stack:
        yield start
