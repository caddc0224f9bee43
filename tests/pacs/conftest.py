import pytest

from tests.pacs.parts import Orthanc, Receiver


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def orthanc(tmp_path):
    pacs = Orthanc(tmp_path / "orthanc")
    yield pacs.start()
    pacs.http.close()
    pacs.kill()
