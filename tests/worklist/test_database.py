import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cxr_triage.delivery.outbox import Kind
from cxr_triage.delivery.results import Result, encode
from cxr_triage.errors import SetupError
from cxr_triage.worklist.tables import metadata
from tests.machine import free_port
from tests.postgres import postgres_program
from tests.worklist.ward import Ward


def test_the_migrations_build_the_tables_that_the_code_expects(ward):
    with ward.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.parametrize(
    "dump", sorted(Path(__file__).parent.glob("released/*.sql")), ids=lambda path: path.stem
)
def test_a_database_of_each_released_revision_opens_and_delivers(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "worklist.db")) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    ward = Ward(data_dir=tmp_path)

    study = ward.admit("Doe^Jane", "routine")
    assert [film.prediction.priority for film in ward.listing.films(study.id)] == ["stat", "routine"]
    ward.outbox.hurry()
    with ward.outbox.claim([Kind.REPORT]) as claim:
        report = encode(Result.model_validate_json(claim.parcel.payload))
    assert report.sop_instance_uid == "2.25.55384121761025253863351129002767226454"


def test_a_database_from_a_later_release_stops_start_up(ward, database_url):
    with ward.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(SetupError, match="later release"):
        Ward(database_url)


def test_the_files_are_private_and_keep_nothing_of_an_expired_study(tmp_path):
    folder = tmp_path / "data"
    ward = Ward(data_dir=folder)
    ward.age(ward.admit("Secret^Name", "stat"), days=31)

    modes = {path.name: path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())}
    assert modes == {"data": 0o700, "worklist.db": 0o600, "worklist.db-wal": 0o600, "worklist.db-shm": 0o600}
    ward.store.expire()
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

    restored = Ward(data_dir=tmp_path / "restored").listing
    assert (restored.study(study.id), restored.films(study.id)[0].picture) == (study, b"picture")


def test_postgresql_is_backed_up_while_in_use_and_restored(postgres_url, tmp_path):
    live, dump = Ward(postgres_url), tmp_path / "worklist.dump"
    study = live.admit("a", "stat", picture=b"picture")
    subprocess.run([postgres_program("pg_dump"), "--format=custom", "--file", dump, postgres_url], check=True)
    live.admit("later", "stat")
    options = ["--clean", "--if-exists", "--single-transaction", "--no-owner", "--dbname", postgres_url]
    subprocess.run([postgres_program("pg_restore"), *options, dump], check=True)

    restored = Ward(postgres_url)
    assert restored.names() == ["a"]
    assert (restored.listing.study(study.id), restored.listing.films(study.id)[0].picture) == (
        study,
        b"picture",
    )
