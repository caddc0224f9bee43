"""A database that freezes, turns read-only, has the wrong encoding or is deleted is noticed."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from cxr_triage.errors import SetupError
from cxr_triage.worklist import postgresql
from tests import films
from tests.postgres import frozen
from tests.sending import film, listed, stow
from tests.server import metric, wait_for


def assert_unavailable(response):
    assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
    assert response.headers["retry-after"]


@contextmanager
def read_only(server, url):
    """Make the database what a standby is after a failover, and drop its connections."""
    name = url.rpartition("/")[2]
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        connection.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        yield
        connection.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")


def test_a_frozen_database_holds_up_neither_the_workers_nor_the_probes(
    make_client, postgres_url, monkeypatch
):
    monkeypatch.setattr(postgresql, "ANSWER_SECONDS", 120)
    client = make_client(DATABASE_URL=f"{postgres_url}?connect_timeout=120", WORKERS=1)
    assessed = metric(client, "films_total")
    with ThreadPoolExecutor(3) as senders:
        with frozen(postgres_url):
            sent = [senders.submit(stow, client, film()) for _ in range(3)]
            wait_for(lambda: metric(client, "films_total") == assessed + 3)
            assert client.post("/v1/predict", content=films.png()).status_code == 200
            assert client.get("/readyz").status_code == 200
            assert math.isnan(metric(client, "undelivered_results"))
            assert not any(request.done() for request in sent)
        assert [request.result().status_code for request in sent] == [200] * 3
    wait_for(lambda: metric(client, "undelivered_results") == 0)


def test_a_frozen_database_gives_503_until_it_thaws(make_client, postgres_url, monkeypatch):
    client = make_client(DATABASE_URL=f"{postgres_url}?connect_timeout=2")
    with monkeypatch.context() as patch, frozen(postgres_url):
        patch.setattr(postgresql, "ANSWER_SECONDS", 0.5)
        assert_unavailable(stow(client, film()))
    assert stow(client, film()).status_code == 200
    assert len(listed(client)) == 1


def test_a_read_only_database_gives_503_and_stops_a_new_start(make_client, postgres_server, postgres_url):
    client = make_client(DATABASE_URL=postgres_url)
    with read_only(postgres_server, postgres_url):
        assert_unavailable(stow(client, film()))
        with pytest.raises(SetupError, match="read-only"):
            make_client(DATABASE_URL=postgres_url)
    wait_for(lambda: stow(client, film()).status_code == 200)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_cannot_hold_every_name_stops_start_up(make_client, postgres_server, encoding):
    name = encoding.lower()
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    with pytest.raises(SetupError, match=f"encoding {encoding}.*UTF8"):
        make_client(DATABASE_URL=f"{postgres_server}/{name}")


def test_the_clients_own_encoding_does_not_lose_a_name(make_client, postgres_url, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    client = make_client(DATABASE_URL=postgres_url)
    stow(client, film(SpecificCharacterSet="ISO_IR 192", PatientName="山田^太郎")).raise_for_status()
    assert "山田" in listed(client)[0]["patient_name"]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_data_folder_acknowledges_no_film(client, tmp_path, replaced):
    assert stow(client, film()).status_code == 200
    shutil.rmtree(tmp_path / "data")
    if replaced:
        (tmp_path / "data").mkdir()
        (tmp_path / "data/worklist.db").touch()
    assert_unavailable(stow(client, film()))
    assert_unavailable(client.get("/v1/worklist"))
    assert client.post("/v1/predict", content=films.png()).status_code == 200
