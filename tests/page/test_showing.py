"""What the list and an open study say, on any screen."""

from dataclasses import replace
from datetime import date

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from cxr_triage.triage import wording
from cxr_triage.triage.findings import Finding, Involvement
from cxr_triage.triage.priority import Priority
from tests import films
from tests.page.browser import (
    LOW,
    MID,
    PICTURE,
    SICK,
    Room,
    changing,
    elapse,
    look_at,
    names,
    press,
    refresh,
    row,
)
from tests.worklist.ward import Ward, outcome

MARKUP = '<img src=x onerror="document.title=1">'
LONG_NAME = "Featherstonehaugh-Cholmondeley^Maximiliana Wilhelmina"
WARNINGS = [
    {"code": code, "message": f"A whole sentence about why {code} matters."}
    for code in ("incomplete", "mirrored", "child")
]
# A laptop, an old monitor, each at 200% zoom, and a telephone.
SCREENS = [(1280, 720), (1024, 768), (640, 360), (512, 384), (390, 760)]


def search(page, text):
    page.keyboard.type(f"/{text}\n")
    elapse(page, 500)


def serious_findings(page):
    violations = Axe().run(page).response["violations"]
    serious = [each for each in violations if each["impact"] in ("serious", "critical")]
    return [(each["id"], [node["html"][:120] for node in each["nodes"]]) for each in serious]


def test_search_opens_the_very_patient_and_no_other(page, ward):
    ward.admit("Near^Ned", "stat", patient_id="P-1006")
    ward.read(ward.admit("Sørensen^Åsa", "routine", patient_id="P-100"))
    for text in ("P-100", "sorensen"):
        search(page, text)
        look_at(page, "Sørensen, Åsa")
        expect(page.locator("#reader")).to_contain_text("Read by ann")

    search(page, "P-10")
    expect(page.locator("#placeholder")).to_contain_text("No study matches exactly")
    expect(names(page)).to_have_count(2)
    page.context.set_offline(True)
    search(page, "lee")
    expect(page.locator("#placeholder")).to_contain_text("could not be made")
    expect(page.locator("#empty")).to_have_text("The search could not be made.")
    expect(names(page)).to_have_count(0)


def test_the_list_updates_itself_tells_studies_apart_and_keeps_names_as_text(page, ward):
    for time in ("0815", "1405"):
        ward.admit("Twice^Tom", "routine", study_uid=time, taken_on=date.today(), taken_time=time)
    ward.admit(MARKUP, "unreadable", patient_id=MARKUP, study_description=MARKUP, requested_priority="STAT")
    refresh(page)

    expect(row(page, "Twice")).to_contain_text(["08:15", "14:05"])
    expect(row(page, MARKUP)).to_contain_text("Not assessed")
    row(page, MARKUP).hover()
    elapse(page, 1000)
    row(page, MARKUP).click()
    look_at(page, MARKUP)
    expect(page.locator("#priority")).to_have_text("Stat")
    expect(page.locator("#cautions")).to_contain_text("Not assessed")
    expect(page.locator("#placeholder")).to_contain_text("Read this one in the PACS")
    assert (page.locator("img[onerror]").count(), page.title()) == (0, "(2 stat) cxr-triage")


def test_a_row_gives_every_finding_or_else_why_the_study_is_urgent(page, ward):
    involvement = Involvement(left=0.4, right=0.1, total=0.25, sides="image")
    findings = [
        Finding("opacity", "opacity", None, 0.77, True, Priority.URGENT),
        Finding("cardiomegaly", "cardiomegaly", None, 0.3, True, Priority.URGENT),
        Finding("pneumothorax", "pneumothorax", None, 0.6, True, Priority.STAT, side="left"),
    ]
    absent = [replace(finding, present=False) for finding in findings]
    limits = ["nodules are not looked for"]
    for name, reason in (
        ("Many", wording.reason_of(findings, involvement, [], limits)),
        ("Young", wording.reason_of(absent, involvement, [wording.CHILD], limits)),
    ):
        ward.admit(name, outcome("urgent").replace(reason=reason))
    refresh(page)

    expect(row(page, "Many").locator(".why")).to_have_text("Pneumothorax 60%, opacity 77%, cardiomegaly 30%")
    expect(row(page, "Young").locator(".why")).to_contain_text("The model is not validated on children")


def test_a_reload_keeps_the_filter_and_the_open_study(page):
    page.select_option("#status", "all")
    page.click("#counts .urgent")
    expect(names(page)).to_have_text([MID])
    row(page, MID).click()
    look_at(page, MID)
    page.reload()

    look_at(page, MID)
    expect(names(page)).to_have_text([MID])
    expect(page.locator("#status")).to_have_value("all")


def test_findings_are_shown_with_their_side_and_heat_and_no_disease_is_named(page, ward):
    ward.admit("Sick^Sam^J", "lateral", view_position="LL", picture=PICTURE)
    frontal = outcome("stat", urgency=0.9, limits="nodules are not looked for")
    ward.admit("Sick^Sam^J", frontal, view_position="AP", taken_time="0930", picture=PICTURE)
    press(page, "n")
    look_at(page, SICK)

    expect(page.locator("#findings [aria-pressed=true]")).to_contain_text("opacity flagged, image right")
    expect(page.locator("#sides")).to_contain_text("image left is the patient\u2019s right")
    expect(page.locator("#notes")).to_contain_text("nodules are not looked for")
    expect(page.locator("#films button")).to_contain_text(["AP · 09:30Stat", "Stat", "LLSet aside"])
    assert "covid" not in page.content().lower().replace(page.get_attribute("#film", "src").lower(), "")
    press(page, "[", "[")
    expect(page.locator("#heat")).to_have_css("opacity", "0.8")
    press(page, "f", "f")
    expect(page.locator("#film-reason")).to_contain_text("It is lateral.")
    expect(page.locator("#heat")).to_be_hidden()
    expect(page.locator("#priority")).to_have_text("Stat")


def test_a_site_without_keys_in_shadow_mode_that_names_diseases(browser, serve, tmp_path):
    Ward(data_dir=tmp_path / "data").admit("Low^Lee", "urgent", picture=PICTURE)
    alarms = {"alarms": [{"station": "CR2", "message": "The films from CR2 have changed."}]}
    routes = {
        "**/v1/monitoring/drift": lambda route: route.fulfill(json=alarms),
        "**/v1/worklist?*": changing(undelivered={"total": 3, "failing": 1}),
    }
    with Room(browser, serve(SHADOW="true", NAME_DISEASES="true").url) as room:
        page = room.enter(None, routes=routes)
        expect(page.locator("#shadow")).to_be_visible()
        expect(page.locator("#drift")).to_have_text("The films from CR2 have changed.")
        expect(page.locator("#undelivered")).to_contain_text("3 results waiting")
        expect(page.locator("#lock")).to_be_hidden()
        press(page, "n")
        look_at(page, LOW)
        press(page, "2")
        expect(page.locator("#legend")).to_have_text("Heat: COVID-19 pattern")

        other = room.enter(None)
        expect(row(other, LOW)).to_contain_text("Open: another reader")


def test_corrections_withdrawals_and_an_old_date_are_shown(page, ward):
    facts = {"study_uid": "1", "sop_instance_uid": "1.1", "patient_id": "P-9", "taken_on": date(2000, 1, 1)}
    ward.admit("Trauma^One", outcome("stat", urgency=0.9), **facts)
    refresh(page)
    expect(page.locator("#studies .study").first).to_contain_text("Old date")
    press(page, "n")
    look_at(page, "Trauma, One")

    ward.admit("Real^Rita", outcome("stat", urgency=0.9), **facts)
    refresh(page)
    expect(page.locator("#patient")).to_have_text("Real, Rita")
    expect(page.locator("#cautions b")).to_have_text(["Corrected", "Old study date"])
    expect(page.locator("#history")).to_contain_text("changed from Trauma^One to Real^Rita")

    ward.reject("Real^Rita", "1.1", study_uid="1", patient_id="P-9")
    refresh(page)
    expect(page.locator("#cautions")).to_contain_text("Withdrawn")
    expect(page.locator("#history")).to_contain_text("A film was withdrawn")
    expect(page.locator("#agree")).to_be_hidden()


def test_name_priority_warnings_film_and_marks_are_in_view_together(page, ward):
    ward.admit("Other^Olga", "routine", study_uid="1", patient_id="P-1")
    facts = {"patient_id": "P-123456789", "accession_number": "XR20451", "taken_on": date(2000, 1, 1)}
    ward.admit(
        LONG_NAME, outcome("stat", urgency=0.9, warnings=WARNINGS), study_uid="1", picture=PICTURE, **facts
    )
    press(page, "n")
    expect(page.locator("#cautions li")).to_have_count(5)

    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        for part in ("#patient", "#priority", "#cautions", "#film", "#agree", "#disagree-with"):
            expect(page.locator(part), f"{part} at {width}").to_be_in_viewport(ratio=0.99)
        cautions = page.locator("#cautions").bounding_box()
        assert cautions["y"] + cautions["height"] <= page.locator("#agree").bounding_box()["y"]
        assert page.locator("#film").bounding_box()["height"] > 180
        overflow = "() => [document.body.scrollWidth - innerWidth, document.body.scrollHeight - innerHeight]"
        assert page.evaluate(overflow) == [0, 0], width
    page.click("#back")
    expect(page.locator("#search")).to_be_in_viewport()


def test_the_film_zooms_pans_and_windows_with_its_heat_and_the_next_starts_whole(page):
    press(page, "n")
    look_at(page, SICK)
    film = page.locator("#film")
    whole = film.bounding_box()
    rows, columns = films.chest().shape
    assert whole["width"] / whole["height"] == pytest.approx(columns / rows, abs=0.01)

    press(page, "+", "+")
    zoomed = film.bounding_box()
    assert zoomed["width"] == pytest.approx(whole["width"] * 2.25, abs=1)
    for button in ("left", "right"):
        page.mouse.move(600, 300)
        page.mouse.down(button=button)
        page.mouse.move(660, 300)
        page.mouse.up(button=button)
    assert film.bounding_box()["x"] == pytest.approx(zoomed["x"] + 60, abs=1)
    assert page.locator("#heat").bounding_box() == film.bounding_box()
    expect(page.locator("#contrast")).to_have_value("20")

    press(page, "j")
    look_at(page, MID)
    assert film.bounding_box() == whole
    expect(film).to_have_css("filter", "brightness(1) contrast(1)")


def test_axe_finds_nothing_serious(page, ward):
    ward.admit("Sick^Sam^J", outcome("stat", urgency=0.9, warnings=WARNINGS), "unreadable", picture=PICTURE)
    ward.read(ward.admit("Done^Dan", "unreadable", requested_priority="HIGH"))
    page.select_option("#status", "all")
    expect(names(page)).to_have_count(4)
    assert serious_findings(page) == []

    press(page, "n")
    look_at(page, SICK)
    assert serious_findings(page) == []
    page.context.set_offline(True)
    refresh(page)
    assert serious_findings(page) == []
    page.set_viewport_size({"width": 640, "height": 360})
    assert serious_findings(page) == []
    press(page, "w")
    assert serious_findings(page) == []
    page.click("#dispute-cancel")
    page.click("#lock")
    assert serious_findings(page) == []
