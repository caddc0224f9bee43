"""How soon the monitoring page opens with a million films in the record, on SQLite and PostgreSQL.

The films are made up. One week of them goes through the real roll-up, and SQL then copies that week's rows
into three years, which gives tables of the full size in a small part of the time.
"""

import random
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from benchmarks import calls
from benchmarks.bench import Bench
from benchmarks.load import HOST, drive
from benchmarks.report import Rows, check, milliseconds
from cxr_triage.triage.priority import Priority
from cxr_triage.validation.monitoring import rollup
from cxr_triage.validation.monitoring.counts import week_of
from cxr_triage.validation.monitoring.record import (
    Entry,
    FilmEntry,
    ReadingEntry,
    Result,
    pending,
    record,
    row_of,
    weeks,
)
from cxr_triage.worklist.database import open_database
from tests.postgres import running_postgres

_FILMS = 1_000_000
_WEEKS = 156
_STATIONS = 20
_REPEATS = 5
_FINDINGS = ("opacity", "effusion", "cardiomegaly", "pneumothorax")
_MEDIAN_WAIT_SECONDS = {Priority.STAT: 600, Priority.URGENT: 3000, Priority.NOT_ASSESSED: 6000}

# The browser's own clock starts when the page is asked for. A timer set in a frame fires once it is painted.
_SECONDS_UNTIL_DRAWN = """async () => {
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector(".plots svg") && performance.now() < 60_000);
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now() / 1000;
}"""


def measure(bench: Bench) -> Rows:
    """Yield a row for each database and each way to open the page."""
    with tempfile.TemporaryDirectory() as folder:
        yield from _measure_on(bench, "SQLite", f"sqlite:///{folder}/worklist.db")
    with running_postgres() as url:
        yield from _measure_on(bench, "PostgreSQL", f"{url}/postgres")


def _measure_on(bench: Bench, name: str, url: str) -> Rows:
    engine = open_database(url, data_dir=Path())
    films = fill(engine, bench.count(_FILMS))
    engine.dispose()
    where = f"{films:,} films, {name}"
    with bench.service(DATABASE_URL=url) as server:
        if chromium := shutil.which("chromium"):
            seconds = _seconds_to_open(chromium, server.port)
            yield check(f"The page in Chromium, until drawn: {where}", milliseconds(seconds), seconds < 1)
        for what, path in (
            ("The page's figures, 26 weeks", "/monitoring/view"),
            ("The page's figures, 3 years", f"/monitoring/view?weeks={_WEEKS}"),
            ("`/v1/monitoring`, 3 years", f"/v1/monitoring?weeks={_WEEKS}"),
        ):
            seconds = drive([server.port], [calls.expect(200, calls.get(path))] * _REPEATS, clients=1).latency
            yield check(f"{what}: {where}", milliseconds(seconds), seconds < 1)


def _seconds_to_open(chromium: str, port: int) -> float:
    """Return the median time from asking for the page, with an empty cache, until its plots are visible."""
    from playwright.sync_api import sync_playwright

    samples: list[float] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        for _ in range(_REPEATS):
            with browser.new_context(extra_http_headers={"Authorization": f"Bearer {calls.KEY}"}) as context:
                page = context.new_page()
                page.goto(f"http://{HOST}:{port}/monitoring")
                samples.append(page.evaluate(_SECONDS_UNTIL_DRAWN))
    return statistics.median(samples)


def fill(engine: sa.Engine, films: int) -> int:
    """Fill the record with at least so many films and their readings, and return how many it holds."""
    films_a_week = -(-films // _WEEKS)
    entries = made_up_week(week_of(datetime.now(UTC).date()), films_a_week, random.Random(0))
    with engine.begin() as connection:
        connection.execute(record.insert(), [row_of(entry) for entry in entries])
        connection.execute(pending.insert().from_select(["entry_id"], sa.select(record.c.id)))
    while rollup.count_batch(engine):
        pass
    with engine.connect() as connection:
        last_id = connection.scalar(sa.select(sa.func.max(record.c.id)))
        is_original = record.c.id.between(1, last_id)  # With both ends, PostgreSQL takes the index.
        cells = connection.execute(weeks.select()).mappings().all()
        for ago in range(1, _WEEKS):
            copies = sa.select(f"{ago}-" + record.c.study, record.c.entry).where(is_original)
            connection.execute(record.insert().from_select(["study", "entry"], copies))
            connection.execute(
                weeks.insert(), [{**cell, "week": cell["week"] - timedelta(weeks=ago)} for cell in cells]
            )
            connection.commit()
    return films_a_week * _WEEKS


def made_up_week(monday: date, films: int, chance: random.Random) -> Iterator[Entry]:
    """Yield the entries of a week of studies, each with one film and its reading."""
    for _ in range(films):
        priority = chance.choices(list(Priority), weights=(5, 30, 2, 63))[0]
        present = chance.sample(_FINDINGS, 1) if priority in (Priority.STAT, Priority.URGENT) else []
        result = Result(
            model="made-up 1.0",
            priority=priority,
            urgency=round(chance.random(), 6),
            probabilities={name: round(chance.random(), 6) for name in _FINDINGS},
            present=tuple(present),
        )
        if priority is Priority.NOT_ASSESSED:
            result = Result(model=result.model, priority=priority, refusal="not_chest")
        film = FilmEntry(
            study=chance.randbytes(8).hex(),
            film=chance.randbytes(8).hex(),
            at=datetime(monday.year, monday.month, monday.day, tzinfo=UTC),
            station=f"XR{chance.randint(1, _STATIONS)}",
            maker="Made up",
            view=chance.choice(("AP", "PA")),
            age_band="40-64",
            shadow=False,
            prior=False,
            excluded=False,
            result=result,
            picture=None if result.refusal else tuple(round(chance.gauss(), 3) for _ in range(9)),
        )
        yield film
        agrees = chance.random() < 0.88
        yield ReadingEntry(
            study=film.study,
            at=film.at,
            priority=priority,
            seconds=round(_MEDIAN_WAIT_SECONDS.get(priority, 20_000) * chance.lognormvariate(0, 1.2)),
            agrees=agrees,
            findings=None if agrees else {name: chance.random() < 0.1 for name in _FINDINGS},
        )
