"""Searching and paging, and who has a study open, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cxr_triage.worklist.database import open_database
from cxr_triage.worklist.listing import Filters, Listing
from cxr_triage.worklist.presence import LEASE, Claim, Presence, Reader, presence
from cxr_triage.worklist.tables import now

SPELLINGS = {
    "Sørensen^Åsa": ["Sorensen", "soerensen aasa", "SØRENSEN, ÅSA"],
    "Wałęsa^Lech": ["Walesa", "wałęsa"],
    "Y\u0131lmaz^İpek": ["Yilmaz", "YILMAZ ipek"],
    "O'Brien^Pat": ["O\u2019Brien", "obrien", "O Brien", "O\u00b4Brien"],
    "D\u2019Arcy^Jo": ["d'arcy"],
    "Müller^Jörg": ["JORG, müller", "mueller"],
    "Schroeder^Uwe": ["Schröder"],
    "Smith-Jones^Al": ["smith jones", "Smith\u2013Jones", "Smith-Jones"],
    "山田^太郎": ["山田"],
    "Иванов^Пётр": ["иванов"],
    "Percent^100%": ["%"],
}


def found(ward, search, field="patient_name", **filters):
    page = Listing(ward.engine).page(Filters(search=search, **filters))
    return [getattr(row, field) for row in page.rows]


def test_a_name_is_found_however_it_is_typed(ward):
    for name in SPELLINGS:
        ward.admit(name, "routine")

    for name, searches in SPELLINGS.items():
        for search in searches:
            assert found(ward, search) == [name], search
    for search in ("_", "'", ",", "\u0301"):
        assert found(ward, search) == [], search


def test_the_very_identifier_comes_first_even_if_it_has_been_read(ward):
    ward.admit("a", "stat", patient_id="P-1006")
    ward.admit("b", "urgent", patient_id="Q-7", accession_number="P-100")
    ward.read(ward.admit("c", "routine", patient_id="P-100"))
    listing = Listing(ward.engine)

    assert found(ward, " p-100 ", "patient_id", status="all") == ["P-100", "Q-7", "P-1006"]
    assert listing.page(Filters(search="P-100")).exact
    assert not listing.page(Filters(search="P-10")).exact


def test_of_one_patients_studies_the_most_urgent_unread_one_comes_first(ward):
    ward.admit("Doe^Jane", "urgent", study_uid="1")
    ward.admit("Doe^Jane", "routine", study_uid="2")
    ward.read(ward.admit("Doe^Jane", "stat", study_uid="3"))

    assert found(ward, "doe", "study_uid", status="all") == ["1", "2", "3"]


def test_every_page_gives_the_total(ward):
    for name in "abc":
        ward.admit(name, "routine")

    pages = [Listing(ward.engine).page(Filters(limit=2, offset=offset)) for offset in (0, 2, 9)]
    assert [(len(page.rows), page.total) for page in pages] == [(2, 3), (1, 3), (0, 3)]


@pytest.fixture
def queue(ward):
    return [ward.admit(kind, kind).id for kind in ("stat", "urgent", "unreadable", "routine")]


def test_readers_who_ask_together_on_two_replicas_get_a_study_each(ward, database_url, queue, tmp_path):
    engine = open_database(database_url, data_dir=tmp_path)
    replicas = [Presence(ward.engine), Presence(engine)]
    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(lambda tab: replicas[tab % 2].claim(Reader(str(tab), "shared")), range(6)))
    engine.dispose()

    assert sorted(claim.study_id for claim in claims if claim.study_id) == sorted(queue)
    assert claims.count(Claim(None, all_taken=True)) == 2


def test_a_study_is_free_again_once_its_reader_moves_on_or_falls_silent(ward, queue):
    room = Presence(ward.engine)
    ann = Reader("1", "ann")
    bob = Reader("2", "bob")
    room.report(ann, queue[0])
    assert (room.others(bob), room.others(ann)) == ({queue[0]: ["ann"]}, {})
    assert room.claim(bob).study_id == queue[1]

    room.report(ann, None)
    assert room.claim(bob).study_id == queue[0]
    with ward.engine.begin() as connection:
        connection.execute(presence.update(), {"seen_at": now() - LEASE})
    assert room.others(ann) == {}
    assert room.claim(ann).study_id == queue[0]


def test_a_reader_gets_the_first_of_their_own_choices_that_is_free_and_unread(ward, queue):
    room = Presence(ward.engine)
    ann = Reader("1", "ann")
    room.report(Reader("2", "bob"), queue[3])
    ward.read(ward.repository.study(queue[2]))

    assert room.claim(ann, queue[::-1]).study_id == queue[1]
    assert room.claim(ann, queue[::-1], unread_only=False).study_id == queue[2]
