import pytest

from tests.worklist.ward import Ward


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/data/worklist.db"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def ward(database_url):
    ward = Ward(database_url)
    yield ward
    ward.engine.dispose()
