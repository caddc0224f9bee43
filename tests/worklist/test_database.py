"""Opening the database, and backing it up."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from cxr_triage.errors import SetupError
from tests.machine import free_port
from tests.postgres import postgres_program
from tests.worklist.ward import Ward, assert_schema_is_current


def assert_holds(ward, study):
    assert ward.reload(study) == study
    assert [picture for picture, _ in ward.repository.pictures(study.id, study.instances).values()] == [
        b"picture"
    ]


def test_the_migrations_build_the_tables_that_the_code_expects(ward):
    assert_schema_is_current(ward.engine)


def test_a_database_from_a_later_release_stops_start_up(ward, database_url):
    with ward.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(SetupError, match="later release"):
        Ward(database_url)


def test_the_files_are_private_and_keep_nothing_of_an_expired_study(tmp_path):
    folder = tmp_path / "data"
    ward = Ward(data_dir=folder)
    ward.admit("Secret^Name", "routine")
    ward.wait(days=31)

    modes = {path.name: path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())}
    assert modes == {"data": 0o700, "worklist.db": 0o600, "worklist.db-wal": 0o600, "worklist.db-shm": 0o600}
    ward.repository.expire()
    ward.engine.dispose()
    assert not any(b"Secret" in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://triage:hunter2@127.0.0.1:{port}/none", "cannot be opened"),
        ("mysql://triage:hunter2@127.0.0.1:{port}/none", "must look like"),
        ("hunter2", "must look like"),
        ("sqlite://", "must name a file"),
    ],
)
def test_an_unusable_url_is_named_without_its_password(url, cause):
    with pytest.raises(SetupError, match=cause) as refusal:
        Ward(url.format(port=free_port()))

    assert "hunter2" not in str(refusal.value)


def test_sqlite_is_backed_up_while_in_use_and_restored(tmp_path):
    study = Ward(data_dir=tmp_path / "live").admit("a", "stat", picture=b"picture")
    (tmp_path / "restored").mkdir()
    with closing(sqlite3.connect(tmp_path / "live/worklist.db")) as live:
        live.execute("VACUUM INTO ?", [str(tmp_path / "restored/worklist.db")])

    restored = Ward(data_dir=tmp_path / "restored")
    assert_holds(restored, study)


def test_postgresql_is_backed_up_while_in_use_and_restored(postgres_url, tmp_path):
    live = Ward(postgres_url)
    dump = tmp_path / "worklist.dump"
    study = live.admit("a", "stat", picture=b"picture")
    subprocess.run([postgres_program("pg_dump"), "--format=custom", "--file", dump, postgres_url], check=True)
    live.admit("later", "stat")
    options = ["--clean", "--if-exists", "--single-transaction", "--no-owner", "--dbname", postgres_url]
    subprocess.run([postgres_program("pg_restore"), *options, dump], check=True)

    restored = Ward(postgres_url)
    assert restored.names() == ["a"]
    assert_holds(restored, study)
