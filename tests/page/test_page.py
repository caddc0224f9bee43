import base64
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from cxr_triage.delivery.outbox import Kind, Parcel
from cxr_triage.imaging import film_jpeg
from cxr_triage.worklist.tables import deliveries, studies
from tests import films
from tests.page.browser import chromium
from tests.server import Server
from tests.worklist.ward import Ward

PICTURE = film_jpeg(films.chest())
MARKUP = '<img src=x onerror="document.title=1">'
DROP = """(encoded) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0))], "<b>film</b>"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with Server(folder / "log", DATA_DIR=folder) as server:
        yield server


@pytest.fixture
def ward(server):
    ward = Ward(data_dir=server.log.parent)
    with ward.engine.begin() as connection:
        connection.execute(deliveries.delete())
        connection.execute(studies.delete())
    for name, kind in (("Low^Lee", "routine"), ("Sick^Sam^J", "stat"), ("Mid^Mia", "urgent")):
        ward.admit(name, kind, picture=PICTURE)
    return ward


@contextmanager
def visit(browser, url):
    """Fails on any script error, breach of the content security policy, or request to another origin."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on(
        "console", lambda message: "Content Security Policy" in message.text and faults.append(message.text)
    )
    page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def page(browser, server, ward):
    with visit(browser, server.url) as page:
        expect(page.locator(".name")).to_have_text(["Sick, Sam J", "Mid, Mia", "Low, Lee"])
        yield page


def test_a_reader_works_down_the_list_by_keyboard(page, ward):
    page.keyboard.press("j")
    expect(page.locator("#reason")).to_have_text("It is stat.")
    expect(page.locator("#classes [aria-pressed=true]")).to_contain_text("lung opacity70%")
    heat = page.locator("#heat")
    first = heat.get_attribute("src")
    for key in "1[[":
        page.keyboard.press(key)
    assert heat.get_attribute("src") != first
    expect(page.locator("#legend")).to_contain_text("COVID-19 pattern")
    expect(heat).to_have_css("opacity", "0.8")
    page.keyboard.press("o")
    expect(heat).to_have_css("opacity", "0")
    expect(page.locator("#legend")).to_be_hidden()
    page.set_viewport_size({"width": 1280, "height": 500})
    expect(page.locator("#agree")).to_be_in_viewport(ratio=1)
    box, (rows, columns) = heat.bounding_box(), films.chest().shape
    assert box == page.locator("#film").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(columns / rows, abs=0.01)

    for key, following in (("a", "Mid, Mia"), ("d", "Low, Lee"), ("z", "Mid, Mia"), ("d", "Low, Lee")):
        page.keyboard.press(key)
        expect(page.locator("#patient")).to_have_text(following)
    page.select_option("#status", "read")
    page.locator(".study", has_text="Mid").click()
    expect(page.locator("#reader")).to_have_text("Read by local, who disagreed")
    page.locator(".study", has_text="Sick").click()
    expect(page.locator("#reader")).to_have_text("Read by local, who agreed")


def test_the_list_updates_itself_and_names_stay_text(page, ward):
    page.locator(".study", has_text="Low").click()
    expect(page.locator("#priority")).to_have_text("Routine")
    ward.admit(MARKUP, "lateral", patient_id=MARKUP, accession_number=MARKUP, parcels=[Parcel(Kind.WEBHOOK)])
    with ward.outbox.claim([Kind.WEBHOOK]) as claim:
        claim.failed("Down.", retry_in=60)
    ward.admit("Low^Lee", "stat", picture=PICTURE)

    expect(page.locator("#priority")).to_have_text("Stat")
    expect(page.locator(".name")).to_have_text(["Low, Lee", "Sick, Sam J", "Mid, Mia", MARKUP])
    expect(page.locator("#undelivered")).to_contain_text("Delivery is failing")
    page.locator(".study.not_assessed").click()
    expect(page.locator("#patient")).to_have_text(MARKUP)
    expect(page.locator("#reason")).to_have_text("It is lateral.")
    expect(page.locator("#frame")).to_be_hidden()
    assert (page.locator("img[onerror]").count(), page.title()) == (0, "(2 stat) cxr-triage")


def test_typing_a_search_marks_nothing_read(page, ward):
    page.keyboard.press("j")
    expect(page.locator("#patient")).to_have_text("Sick, Sam J")
    page.keyboard.type("/mid mia")

    expect(page.locator(".name")).to_have_text(["Mid, Mia"])
    assert len(ward.names()) == 3


def test_enter_opens_the_match_before_the_list_shows_it_and_leaves_no_other_patient_open(page):
    scan = """(text) => {
        const search = Object.assign(document.getElementById("search"), { value: text });
        search.dispatchEvent(new Event("input"));
        search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
    }"""
    page.evaluate(scan, "lee")
    expect(page.locator("#patient")).to_have_text("Low, Lee")

    page.evaluate(scan, "nobody")
    expect(page.locator("#placeholder")).to_have_text("No study was found.")
    expect(page.locator("#details")).to_be_hidden()


def test_a_dropped_file_is_tried_and_not_stored(page, ward):
    page.evaluate(DROP, base64.b64encode(films.dicom()).decode())
    expect(page.locator("#patient")).to_have_text("<b>film</b>")
    expect(page.locator("#classes button")).to_have_count(4)
    expect(page.locator("#heat")).to_be_visible()
    expect(page.locator("#agree")).to_be_hidden()
    assert len(ward.names(status="all")) == 3

    page.set_input_files("#file", {"name": "a.dcm", "mimeType": "", "buffer": films.dicom(ViewPosition="LL")})
    expect(page.locator("#placeholder")).to_contain_text("lateral")


def test_with_keys_the_page_asks_for_one_and_says_when_the_service_is_gone(browser, serve, tmp_path):
    Ward(data_dir=tmp_path / "data").admit("Doe^Jane", "stat")
    server = serve(API_KEYS="ann:the-right-key")

    with visit(browser, server.url) as page:
        page.fill("#key", "a wrong key")
        page.keyboard.press("Enter")
        expect(page.locator("#wrong-key")).to_be_visible()
        assert "Jane" not in page.content()
        page.fill("#key", "the-right-key")
        page.keyboard.press("Enter")
        page.locator(".study").click()
        expect(page.locator("#patient")).to_have_text("Doe, Jane")
        page.click("#lock")
        expect(page.locator("#gate")).to_be_visible()
        assert "Jane" not in page.content()

        page.fill("#key", "the-right-key")
        page.keyboard.press("Enter")
        expect(page.locator("#gate")).to_be_hidden()
        server.kill()
        expect(page.locator("#offline")).to_contain_text("out of date")
    assert [line["key"] for line in server.logs() if line["message"] == "Study opened"] == ["ann"]
