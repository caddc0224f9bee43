"""Opening SQLite or PostgreSQL, and bringing it up to date."""

import sqlite3
import time
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import ArgumentError, DBAPIError

from cxr_triage.errors import SetupError

FILE_NAME = "worklist.db"

_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}
_MIGRATION_LOCK = int.from_bytes(b"cxr-list")
_PRAGMAS = "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"


def open_database(url: str | None, *, data_dir: Path) -> sa.Engine:
    """The database at `url`, or else a file in `data_dir`."""
    address = _parse(url) if url else sa.URL.create("sqlite", database=str(data_dir / FILE_NAME))
    try:
        engine = _sqlite(address) if address.drivername == "sqlite" else _postgresql(address)
        _migrate(engine)
    except (OSError, DBAPIError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise SetupError("no_database", f"The worklist's database cannot be opened: {cause}") from None
    except CommandError:
        raise SetupError(
            "newer_database", "The worklist's database was written by a later release."
        ) from None
    return engine


def _parse(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
        return address.set(drivername=_DRIVERS[address.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
        message = (
            "CXR_TRIAGE_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
        )
        raise SetupError("bad_setting", message) from None


def _sqlite(address: sa.URL) -> sa.Engine:
    if address.database in (None, "", ":memory:"):
        raise SetupError("bad_setting", "CXR_TRIAGE_DATABASE_URL must name a file, so that nothing is lost.")
    file = Path(str(address.database))
    if not file.exists():  # Opening and closing a file in use would drop this process's locks on it.
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
    file.chmod(0o600)  # SQLite gives its journal the same mode.
    engine = sa.create_engine(address, hide_parameters=True, connect_args={"timeout": 30})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        _use_write_ahead_log(connection)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _use_write_ahead_log(connection: sqlite3.Connection, *, tries: int = 100) -> None:
    """SQLite does not wait for this one lock, which another process that starts at the same time may hold."""
    try:
        connection.execute("PRAGMA journal_mode=WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries:
            raise
        time.sleep(0.05)
        _use_write_ahead_log(connection, tries=tries - 1)


def _postgresql(address: sa.URL) -> sa.Engine:
    address = address.set(query={"connect_timeout": "10", **address.query})
    return sa.create_engine(address, hide_parameters=True, pool_pre_ping=True)


def _migrate(engine: sa.Engine) -> None:
    """In one transaction, and one replica at a time."""
    config = Config()
    config.set_main_option("script_location", "cxr_triage.worklist:migrations")
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
