"""An engine for PostgreSQL that never waits long for it. It stands apart since psycopg is slow to import."""

import time
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import RV, PQGen

from cxr_triage.errors import SetupError

CONNECT_SECONDS = 5
ANSWER_SECONDS = 15.0


class _BoundedConnection(psycopg.Connection[Any]):
    """Gives up on a server that has stopped answering.

    A frozen server cannot enforce `statement_timeout`, and its kernel still answers TCP keepalives, so only
    a clock on this side notices.
    """

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        deadline = time.monotonic() + ANSWER_SECONDS
        try:
            return super().wait(gen, interval, ANSWER_SECONDS if timeout is None else timeout)
        except psycopg.OperationalError:
            if timeout is not None or time.monotonic() < deadline:
                raise
            self.close()  # The answer may still come, so the connection is of no more use.
            raise psycopg.OperationalError(f"no answer came in {ANSWER_SECONDS:.0f} seconds") from None


def create_engine(address: sa.URL, *, bounded: bool = True) -> sa.Engine:
    """Return an engine. Unless it is `bounded` it waits for answers without limit, as a migration must."""
    query = {"connect_timeout": str(CONNECT_SECONDS), **address.query, "client_encoding": "utf8"}
    engine = sa.create_engine(
        address.set(query=query), hide_parameters=True, pool_pre_ping=True, pool_timeout=ANSWER_SECONDS
    )

    @sa.event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, arguments: Any, options: Any) -> Any:
        return _BoundedConnection.connect(*arguments, **options) if bounded else None

    @sa.event.listens_for(engine, "handle_error")
    def reconnect_if_read_only(context: sa.engine.ExceptionContext) -> None:
        # After a failover, the pooled connections may all lead to what is now the standby.
        if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            context.is_disconnect = True

    return engine


def check_server(connection: sa.Connection) -> None:
    """Raise a `SetupError` if the database could not keep every study."""
    encoding = connection.scalar(sa.text("SHOW server_encoding"))
    if encoding != "UTF8":
        raise SetupError(
            "bad_database",
            f"The worklist's database has the encoding {encoding}, which cannot hold every patient's name. "
            "Create one with ENCODING 'UTF8', and move any studies with pg_dump and pg_restore.",
        )
    if connection.scalar(sa.text("SHOW transaction_read_only")) == "on":
        raise SetupError("bad_database", "The worklist's database is read-only. Is it a standby?")
