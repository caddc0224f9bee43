"""Databases for the monitoring tests."""

import pytest

from cxr_triage.worklist.database import open_database


@pytest.fixture
def engine(tmp_path):
    """Give an empty SQLite database, in the folder that `make_client` and `serve` use."""
    engine = open_database(None, data_dir=tmp_path / "data")
    yield engine
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """Give the URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/either.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def each_engine(database_url, tmp_path):
    """Give an empty database of each kind."""
    engine = open_database(database_url, data_dir=tmp_path)
    yield engine
    engine.dispose()
