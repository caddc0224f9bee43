"""A mark lands on the study that the reader saw, once."""

import re

import pytest
from playwright.sync_api import expect

from cxr_triage.imaging import film_jpeg
from tests import films
from tests.page.browser import (
    LOW,
    MID,
    PICTURE,
    SICK,
    elapse,
    expect_phase,
    look_at,
    names,
    press,
    quiet,
    refresh,
    row,
    tap,
)
from tests.sending import listed

UNTOUCHED = ["Sick^Sam^J", "Mid^Mia", "Low^Lee"]
A_STUDY = re.compile(r"/v1/worklist/\w+$")


def opinions(server):
    return {s["patient_name"]: (s["read_by"], s["agrees"]) for s in listed(server.http, status="read")}


def test_a_reader_works_down_the_list_and_undoes_each_mark(page, server, ward):
    press(page, "j")
    for name, key in ((SICK, "a"), (MID, "d"), (LOW, "r")):
        look_at(page, name)
        press(page, key)
    expect(page.locator("#placeholder")).to_have_text("No study is waiting.")
    assert opinions(server) == {
        "Sick^Sam^J": ("ann", True),
        "Mid^Mia": ("ann", False),
        "Low^Lee": ("ann", None),
    }
    page.select_option("#status", "read")
    expect(row(page, MID)).to_contain_text("Read by ann, who disagreed")

    page.reload()
    expect(page.locator("#undo")).to_be_visible()
    page.keyboard.type("zz")
    elapse(page, 500)
    look_at(page, MID)
    assert ward.names() == ["Mid^Mia", "Low^Lee"]


def test_a_touch_screen_marks_and_undoes(room, ward):
    page = room.enter(has_touch=True, viewport={"width": 800, "height": 1100})
    row(page, SICK).tap()
    for name in (SICK, MID):
        look_at(page, name)
        tap(page, "#agree")
    look_at(page, LOW)
    for name in (MID, SICK):
        tap(page, "#undo")
        look_at(page, name)

    expect(page.locator("#undo")).to_be_hidden()
    assert ward.names() == UNTOUCHED


@pytest.mark.parametrize(("key", "shown_as"), [("bobs-own-key", "ann"), ("anns-own-key", "another reader")])
def test_two_readers_are_sent_to_different_studies(room, page, key, shown_as):
    other = room.enter(key)
    press(page, "j")
    look_at(page, SICK)
    press(other, "j")
    look_at(other, MID)
    refresh(other)
    expect(row(other, SICK)).to_contain_text(f"Open: {shown_as}")
    expect(row(other, MID)).not_to_contain_text("Open")

    press(page, "a")
    look_at(page, LOW)
    press(other, "a")
    expect(other.locator("#placeholder")).to_contain_text("open with other readers")


def test_a_reader_who_walks_away_does_not_keep_a_stat_study(page, server):
    press(page, "n")
    look_at(page, SICK)
    assert listed(server.http)[0]["open_by"] == ["ann"]

    elapse(page, 5 * 60_000)
    refresh(page)
    assert listed(server.http)[0]["open_by"] == []


def test_a_second_opinion_erases_nothing(room, page, server):
    bob = room.enter("bobs-own-key")
    for reader in (page, bob):
        row(reader, SICK).click()
        look_at(reader, SICK)
    expect(bob.locator("#cautions")).to_have_text("Also open: ann")
    press(page, "d")
    look_at(page, MID)
    bob.click("#agree")
    expect(bob.locator("#failure")).to_contain_text("was not saved")
    expect(bob.locator("#reader")).to_contain_text("Read by ann, who disagreed")
    assert opinions(server) == {"Sick^Sam^J": ("ann", False)}

    for key in "ua":
        look_at(bob, SICK)
        press(bob, key)
        expect(bob.locator("#message")).to_contain_text("Marked")
    look_at(bob, LOW)
    press(page, "z")
    expect(page.locator("#failure")).to_contain_text("not undone")
    assert opinions(server) == {"Sick^Sam^J": ("bob", True)}


def test_a_study_that_is_loading_or_has_just_opened_cannot_be_marked(page, ward):
    press(page, "j")
    look_at(page, SICK)
    held = []
    page.route(A_STUDY, lambda route: held.append(route), times=1)
    with page.expect_request(A_STUDY):
        press(page, "j")
    expect(page.locator("#panel")).to_be_hidden()
    press(page, "a")
    expect(page.locator("#failure")).to_contain_text("still loading")

    held[0].continue_()
    expect_phase(page, "settling")
    for _ in range(4):
        press(page, "a")
    expect(page.locator("#failure")).to_contain_text("only just opened")
    quiet(page)
    assert ward.names() == UNTOUCHED


def test_typing_barcodes_and_held_keys_mark_nothing(page, ward):
    def open_sick():
        press(page, "Escape", "Escape", "n")
        look_at(page, SICK)

    for text in ("Sandra", "adam", "dara", "ad", "RAD-77"):
        open_sick()
        for letter in text:
            page.keyboard.press(letter)
            elapse(page, 400)
        elapse(page, 1000)
        expect(page.locator("#search")).to_have_value("" if text == "ad" else text)

    open_sick()
    page.focus("#agree")
    for barcode in ("A1234", "123", "12/345"):
        page.keyboard.type(f"{barcode}\n")
        expect(page.locator("#search")).to_have_value(barcode)
        expect(page.locator("#placeholder")).to_have_text("No study was found.")

    open_sick()
    page.focus("#agree")
    for key in ("a", "Enter", "Space"):
        for _ in range(4):
            page.keyboard.down(key)
            elapse(page, 600)
        page.keyboard.up(key)
        elapse(page, 1000)
    quiet(page)
    assert ward.names() == UNTOUCHED

    page.keyboard.press("Enter")
    look_at(page, MID)
    page.dblclick("#agree")
    look_at(page, LOW)
    assert ward.names() == ["Low^Lee"]

    page.focus("#undo")
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    quiet(page)
    assert ward.names() == ["Low^Lee"]


def test_a_name_typed_very_slowly_leaves_no_mark(page, ward):
    for keys, text in (([*"adam"], "adam"), ([*"ana", "Enter"], "ana")):
        press(page, "Escape", "Escape", "n")
        look_at(page, SICK)
        elapse(page, 2000)
        for key in keys:
            press(page, key)
            quiet(page)
            elapse(page, 1000)
        expect(page.locator("#message")).to_contain_text(f"That was typing, so unread again: {SICK}")
        expect(page.locator("#search")).to_have_value(text)
        assert ward.names() == UNTOUCHED


def test_a_barcode_or_a_search_straight_after_a_mark_leaves_it(page, ward):
    for name, following, text in ((SICK, MID, "P-77"), (MID, LOW, "/smith")):
        press(page, "Escape", "n")
        look_at(page, name)
        press(page, "a")
        look_at(page, following)
        page.keyboard.type(f"{text}\n")
        expect(page.locator("#placeholder")).to_have_text("No study was found.")
        expect(page.locator("#search")).to_have_value(text.lstrip("/"))
    assert ward.names() == ["Low^Lee"]


def test_a_study_that_changes_while_open_must_be_seen_again(page, ward):
    row(page, LOW).click()
    look_at(page, LOW)
    ward.admit("Low^Lee", "stat", picture=PICTURE)
    refresh(page)
    expect(page.locator("#change")).to_contain_text("A new film has come. It was routine, and is now stat.")
    elapse(page, 60_000)
    press(page, "a")
    expect(page.locator("#failure")).to_contain_text("has changed")
    assert "Low^Lee" in ward.names()

    press(page, "c")
    look_at(page, LOW)
    ward.admit("Low^Lee", "urgent", picture=film_jpeg(films.chest(300)), view_position="AP")
    page.click("#agree")
    expect_phase(page, "changed")
    expect(page.locator("#films [aria-pressed=true]")).to_have_text("APUrgent")
    assert "Low^Lee" in ward.names()


def test_a_mark_in_any_view_opens_the_most_urgent_study(page):
    page.select_option("#status", "all")
    page.click("#counts .routine")
    expect(names(page)).to_have_text([LOW])
    row(page, LOW).click()
    look_at(page, LOW)
    press(page, "a")

    look_at(page, SICK)


def test_rows_keep_their_places_under_a_resting_pointer(page, ward):
    row(page, MID).hover()
    ward.admit("Low^Lee", "stat", picture=PICTURE)
    refresh(page)
    expect(page.locator("#moved")).to_contain_text("1 new stat study")
    expect(names(page)).to_have_text([SICK, MID, LOW])

    page.mouse.move(700, 300)
    expect(names(page)).to_have_text([LOW, SICK, MID])
    row(page, SICK).click()
    expect(page.locator("#message")).to_contain_text("just moved")
    expect_phase(page, "closed")


def test_a_reader_who_disagrees_can_say_what_was_there(page, server):
    press(page, "j")
    look_at(page, SICK)
    press(page, "w")
    page.get_by_label("something else").check()
    page.click("#dispute-save")
    look_at(page, MID)

    (study,) = listed(server.http, status="read")
    assert study["agrees"] is False
    assert (study["reader_findings"]["opacity"], study["reader_findings"]["other"]) == (False, True)


def test_a_mark_that_was_not_saved_says_so_and_its_cause_goes_with_the_outage(page, ward):
    press(page, "j")
    look_at(page, SICK)
    page.context.set_offline(True)
    press(page, "a")
    expect(page.locator("#failure")).to_have_text(
        f"The mark for {SICK} was not saved. The service cannot be reached."
    )
    refresh(page)
    expect(page.locator("#offline")).to_contain_text("out of date")
    expect(page.locator("#studies")).to_have_css("filter", "grayscale(1)")

    page.context.set_offline(False)
    refresh(page)
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#failure")).to_have_text(f"The mark for {SICK} was not saved.")
    press(page, "a")
    look_at(page, MID)
    expect(page.locator("#failure")).to_be_empty()
    assert ward.names() == UNTOUCHED[1:]
