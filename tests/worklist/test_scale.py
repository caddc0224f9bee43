"""Run with `-s` and CXR_TRIAGE_TEST_LISTED=100000 for the figures in docs/worklist-api.md."""

import os
import random
import timeit
from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.listing import Filters, Listing
from cxr_triage.worklist.presence import Presence, Reader
from cxr_triage.worklist.search import search_text
from cxr_triage.worklist.tables import now, studies
from tests.sending import listed

COUNT = int(os.environ.get("CXR_TRIAGE_TEST_LISTED", 5000))
FREQUENT = [{}, {"priority": [Priority.STAT]}, {"study_uid": "1.2.3"}, {"status": "read"}]
RARE = [{"status": "all"}, {"offset": COUNT * 8 // 10}, {"search": "name4321", "status": "all"}]


def fill(ward):
    """Store the studies of a site that seldom marks one read."""
    ward.admit("Doe^Jane", "routine", study_uid="1.2.840.113619.2.55.3.604688119.969.1268071029.320")
    rng = random.Random(0)
    start = now()
    with ward.engine.begin() as connection:
        model = dict(connection.execute(studies.select()).one()._mapping, reason="x" * 160)
        rows = []
        for number in range(COUNT - 1):
            (rank,) = rng.choices(range(4), [5, 30, 5, 60])
            when = start - timedelta(seconds=20 * (COUNT - number))
            own = {
                "id": rng.randbytes(16).hex(),
                "study_uid": f"{model['study_uid']}.{number}",
                "search_text": search_text(f"Name{number}^Given", f"P-{number}", f"XR{number}"),
                "rank": rank,
                "tier": rank,
                "read_at": when if rng.random() < 0.1 else None,
            }
            rows.append(model | own | dict.fromkeys(("waiting_since", "turn_at", "changed_at"), when))
        connection.execute(studies.insert(), rows)
    ward.repository.promote_overdue()
    if ward.engine.name == "postgresql":  # As its autovacuum would.
        with ward.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


def test_no_frequent_query_reads_or_sorts_the_whole_table(ward, database_url, make_client):
    fill(ward)
    client = make_client(DATABASE_URL=database_url)
    for filters in FREQUENT + RARE:
        best = min(
            timeit.repeat(partial(listed, client, **filters), number=1, repeat=10 if COUNT > 5000 else 1)
        )
        print(f"{ward.engine.name}, {COUNT} studies, {filters}: {best * 1000:.0f} ms")

    statements = []
    sa.event.listen(ward.engine, "before_cursor_execute", lambda *call: statements.append(call[2:4]))
    listing = Listing(ward.engine)
    for filters in FREQUENT:
        listing.page(Filters(**filters))
    listing.unread()
    Presence(ward.engine).claim(Reader("tab", "ann"))
    ward.repository.promote_overdue()
    ward.repository.expire()
    explain = "EXPLAIN QUERY PLAN" if ward.engine.name == "sqlite" else "EXPLAIN"
    with ward.engine.connect() as connection:
        if ward.engine.name == "postgresql":  # It rightly scans a small table, unless told to show an index.
            connection.exec_driver_sql("SET enable_seqscan = off")
        for statement, parameters in [call for call in statements if "studies" in call[0]]:
            plan = [row[-1] for row in connection.exec_driver_sql(f"{explain} {statement}", parameters)]
            assert not any(step == "SCAN studies" or "Seq Scan" in step for step in plan), (statement, plan)
            if "study_uid" not in statement:
                assert "USE TEMP B-TREE FOR ORDER BY" not in plan, (statement, plan)
