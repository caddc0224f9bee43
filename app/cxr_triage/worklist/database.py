"""Opening SQLite or PostgreSQL, and bringing it up to date."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError

from cxr_triage.errors import SetupError

FILE_NAME = "worklist.db"

_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}
_MIGRATION_LOCK = int.from_bytes(b"cxr-list")
_PRAGMAS = ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")

log = logging.getLogger(__name__)


def open_database(url: str | None, *, data_dir: Path) -> sa.Engine:
    """Open the database at `url`, or else a file in `data_dir`, and migrate it if it needs that."""
    address = _address_of(url, data_dir)
    with _explaining_failure():
        engine = _create_engine(address)
        if not _is_up_to_date(engine):
            _migrate(_create_engine(address, for_migration=True))
    return engine


def check_database(url: str | None, *, data_dir: Path) -> str:
    """Say what state the database is in, without creating or migrating it, or raise a `SetupError`."""
    address = _address_of(url, data_dir)
    name = describe_database(address)
    with _explaining_failure():
        if address.drivername == "sqlite":
            file = Path(str(address.database)).absolute()
            existing = [path for path in (file, *file.parents) if path.exists()]
            folder = next(path for path in existing if path != file)
            if not (folder.is_dir() and os.access(folder, os.W_OK) and os.access(existing[0], os.W_OK)):
                raise OSError(f"{file} cannot be written")
            if not file.exists():
                return f"{name} does not exist yet, and `serve` will create it."
        engine = _create_engine(address)
        try:
            state = "is up to date" if _is_up_to_date(engine) else "opens, and `serve` will migrate it"
            return f"{name} {state}."
        finally:
            engine.dispose()


def describe_database(address: sa.URL) -> str:
    """Return the database's address, without its user, password or options."""
    backend = address.get_backend_name()
    return str(sa.URL.create(backend, host=address.host, port=address.port, database=address.database))


def _address_of(url: str | None, data_dir: Path) -> sa.URL:
    if not url:
        return sa.URL.create("sqlite", database=str(data_dir / FILE_NAME))
    try:
        address = sa.make_url(url)
        address = address.set(drivername=_DRIVERS[address.get_backend_name()])
    except ArgumentError, KeyError, ValueError:
        forms = "postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
        raise SetupError("bad_setting", f"CXR_TRIAGE_DATABASE_URL must look like {forms}.") from None
    if address.drivername == "sqlite" and address.database in (None, "", ":memory:"):
        raise SetupError("bad_setting", "CXR_TRIAGE_DATABASE_URL must name a file, so that nothing is lost.")
    return address


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, DBAPIError) as error:
        cause = " ".join(str(error.orig if isinstance(error, DBAPIError) else error).split())
        raise SetupError("no_database", f"The worklist's database cannot be opened: {cause}") from None


def _create_engine(address: sa.URL, *, for_migration: bool = False) -> sa.Engine:
    if address.drivername == "sqlite":
        return _create_sqlite_engine(address)
    from cxr_triage.worklist import postgresql

    engine = postgresql.create_engine(address, bounded=not for_migration)
    with engine.connect() as connection:
        postgresql.check_server(connection)
    return engine


def _create_sqlite_engine(address: sa.URL) -> sa.Engine:
    file = Path(str(address.database))
    if not file.exists():  # Opening and closing a file in use would drop this process's locks on it.
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
    file.chmod(0o600)  # SQLite gives its journal the same mode.
    options = {"timeout": 30, "factory": _connection_class_for(file)}
    engine = sa.create_engine(address, hide_parameters=True, connect_args=options)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        _use_write_ahead_log(connection)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _connection_class_for(file: Path) -> type[sqlite3.Connection]:
    """Return a class of connections that fail once `file` has been deleted or replaced.

    SQLite would go on writing to the deleted file, and every study would be gone at the next start.
    """
    original = file.stat()

    def check_file() -> None:
        try:
            if os.path.samestat(original, file.stat()):
                return
        except OSError:
            pass
        log.error("%s has been deleted or replaced. Restore it, and restart the service.", file)
        raise sqlite3.OperationalError("the database file has been deleted or replaced")

    class CheckedConnection(sqlite3.Connection):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            check_file()  # Connecting would create an empty file in its place.
            super().__init__(*arguments, **options)

        def cursor(self, *arguments: Any, **options: Any) -> Any:
            check_file()
            return super().cursor(*arguments, **options)

        def commit(self) -> None:
            super().commit()
            check_file()

    return CheckedConnection


def _use_write_ahead_log(connection: sqlite3.Connection, *, tries: int = 100) -> None:
    try:
        connection.execute("PRAGMA journal_mode=WAL")
    except sqlite3.OperationalError as error:
        # SQLite does not wait for this one lock, which another process that is starting may hold.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries:
            raise
        time.sleep(0.05)
        _use_write_ahead_log(connection, tries=tries - 1)


def _is_up_to_date(engine: sa.Engine) -> bool:
    """Compare revisions without Alembic, whose import would slow every start. Refuse a later release's."""
    scripts = files("cxr_triage.worklist") / "migrations" / "versions"
    known = [script.name.partition("_")[0] for script in scripts.iterdir() if script.name[0].isdigit()]
    with engine.connect() as connection:
        if not sa.inspect(connection).has_table("alembic_version"):
            return False
        revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if revision and revision not in known:
        raise SetupError("newer_database", "The worklist's database was written by a later release.")
    return bool(revision == max(known))


def _migrate(engine: sa.Engine) -> None:
    """Migrate in one transaction, one replica at a time, and then close the engine."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "cxr_triage.worklist:migrations")
    try:
        with engine.begin() as connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    finally:
        engine.dispose()
