"""Monitoring as the service and the command line use it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from cxr_triage.errors import SetupError
from cxr_triage.metrics import DRIFTING
from cxr_triage.settings import PREFIX, ServerSettings
from cxr_triage.validation.monitoring import rollup
from cxr_triage.validation.monitoring.drift import Signal
from cxr_triage.validation.monitoring.figures import Alarm, Summary
from cxr_triage.validation.monitoring.summary import (
    Cells,
    Selection,
    alarms_of,
    read_cells,
    read_drift,
    read_summary,
)
from cxr_triage.worklist.database import FILE_NAME, open_database
from cxr_triage.worklist.settings import WorklistSettings

_BATCHES_BEFORE_ANSWER = 3
"""A question first counts this many batches of new entries. Any more are left to `catch_up`."""

_PAUSE_SECONDS = 0.1


class Monitor:
    """Answers questions about the record, from any thread."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def catch_up(self) -> None:
        """Count all that is new in the record, and bring the drift metric up to date."""
        while rollup.count_batch(self._engine):
            time.sleep(_PAUSE_SECONDS)  # SQLite has one writer, and films come first.
        self.alarms()

    def summary(self, selection: Selection) -> Summary:
        """Return the figures of some weeks."""
        with self._connect() as connection:
            return read_summary(connection, selection)

    def cells(self, selection: Selection) -> Cells:
        """Return the counts behind those figures."""
        with self._connect() as connection:
            return read_cells(connection, selection)

    def alarms(self) -> list[Alarm]:
        """Return the drift alarms that stand, and set the metric by them."""
        with self._connect() as connection:
            alarms = alarms_of(read_drift(connection, alarms_only=True))
        for signal in Signal:
            DRIFTING.labels(signal).set(sum(signal in alarm.signals for alarm in alarms))
        return alarms

    def reset_baseline(self, station: str) -> bool:
        """End a station's alarms, and learn a new baseline from its next films. Say whether it is known."""
        self.catch_up()  # Films from before the reset must not join the new baseline.
        return rollup.delete_charts(self._engine, station)

    def _connect(self) -> sa.Connection:
        for _ in range(_BATCHES_BEFORE_ANSWER):
            if not rollup.count_batch(self._engine):
                break
        return self._engine.connect()


@contextmanager
def open_record() -> Iterator[sa.Engine]:
    """Open the database that the service's settings name, for a command that reads the record."""
    url = WorklistSettings.load().database_url
    data_dir = ServerSettings.load().data_dir
    if url is None and not (data_dir / FILE_NAME).exists():
        advice = f"Set {PREFIX}DATA_DIR or {PREFIX}DATABASE_URL as the service has them."
        raise SetupError("no_database", f"There is no database in {data_dir}. {advice}")
    engine = open_database(url.get_secret_value() if url else None, data_dir=data_dir)
    try:
        yield engine
    finally:
        engine.dispose()
