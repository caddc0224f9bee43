"""One browser and one service for all the page's tests, and a fresh worklist of three studies for each."""

import pytest

from cxr_triage.worklist.presence import presence
from cxr_triage.worklist.tables import deliveries, studies
from tests.page.browser import PICTURE, Room, chromium
from tests.server import Server
from tests.worklist.ward import Ward

KEYS = "ann:anns-own-key,bob:bobs-own-key,pacs:sender:the-pacs-key"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with Server(folder / "log", DATA_DIR=folder, API_KEYS=KEYS) as server:
        yield server


@pytest.fixture
def ward(server):
    ward = Ward(data_dir=server.log.parent)
    with ward.engine.begin() as connection:
        for table in (presence, deliveries, studies):
            connection.execute(table.delete())
    for name, kind in (("Low^Lee", "routine"), ("Sick^Sam^J", "stat"), ("Mid^Mia", "urgent")):
        ward.admit(name, kind, picture=PICTURE)
    yield ward
    ward.engine.dispose()


@pytest.fixture
def room(browser, server, ward):
    with Room(browser, server.url) as room:
        yield room


@pytest.fixture
def page(room):
    return room.enter()
