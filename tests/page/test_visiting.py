"""Arriving at the page, trying films on it, and locking it."""

from playwright.sync_api import expect

from cxr_triage.worklist.tables import studies
from tests import films
from tests.page.browser import SICK, changing, elapse, look_at, names, press


def drop(page, *paths):
    """Drop real files and folders, as the desktop would."""
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 700, "y": 300, "data": data})


def test_the_empty_page_says_what_this_is_and_how_films_get_here(room, ward):
    with ward.engine.begin() as connection:
        connection.execute(studies.delete())
    page = room.enter()

    for words in ("chest X-ray", "DICOM, PNG or JPEG", "/dicomweb/studies"):
        expect(page.locator("#welcome")).to_contain_text(words)
    expect(page.locator("#welcome a")).to_have_attribute("href", "docs")
    expect(page.get_by_role("link", name="Monitoring")).to_have_attribute("href", "monitoring")
    expect(page.locator("#empty")).to_have_text("No study is waiting.")


def test_each_dropped_file_and_each_file_of_a_folder_gets_a_named_result(page, ward, tmp_path):
    folder = tmp_path / "films" / "inner"
    folder.mkdir(parents=True)
    (folder / "<b>chest.dcm").write_bytes(films.dicom(PatientName="Drop^Dora"))
    (folder / ".DS_Store").write_text("Nobody means to try this.")
    (tmp_path / "chest.png").write_bytes(films.png())
    (tmp_path / "notes.txt").write_text("This is no film.")
    drop(page, tmp_path / "notes.txt", tmp_path / "films", tmp_path / "chest.png")

    expect(page.get_by_role("alert")).to_contain_text("notes.txt was not assessed. The file is not a PNG")
    assert sorted(page.locator("#tried .name").all_inner_texts()) == [
        "<b>chest.dcm",
        "chest.png",
        "notes.txt",
    ]
    page.locator("#tried .study", has_text="Drop, Dora").click()
    expect(page.locator("#patient")).to_have_text("films/inner/<b>chest.dcm")
    expect(page.locator("#identifiers")).to_contain_text("Drop, Dora · P-1")
    expect(page.locator("#film")).to_be_visible()
    expect(page.locator("#agree")).to_be_hidden()
    press(page, "a")
    page.click("#leave-trials")
    expect(names(page)).to_have_count(3)
    assert len(ward.names()) == ward.count(studies) == 3


def test_tried_files_come_most_urgent_first_and_one_too_large_is_named(room):
    def answer(route):
        priority, urgency = route.request.post_data.split()
        route.fulfill(json={"priority": priority, "urgency": float(urgency), "reason": "So.", "films": []})

    page = room.enter(routes={"**/page/try": answer, "**/page/setup": changing(max_bytes=2**20)})
    contents = {
        "a": "routine 0.1",
        "b": "urgent 0.3",
        "huge": "x" * (2**20 + 1),
        "c": "stat 0.6",
        "d": "urgent 0.7",
    }
    page.set_input_files(
        "#file", [{"name": name, "mimeType": "", "buffer": text.encode()} for name, text in contents.items()]
    )

    expect(page.locator("#tried .name")).to_have_text(["c", "d", "b", "huge", "a"])
    expect(page.locator("#patient")).to_have_text("c")
    expect(page.locator("#failure")).to_have_text("huge was not assessed. The file is over 1 MiB.")


def test_lock_clears_every_tab_at_once_while_the_service_hangs(room, page):
    second = room.enter(beside=page)
    press(page, "j")
    look_at(page, SICK)
    page.context.route("**/*", lambda route: None)
    page.click("#lock")

    for tab in (page, second):
        expect(tab.locator("#key")).to_be_visible()
        elapse(tab, 3000)
        assert "Sick" not in tab.content()
        assert tab.evaluate("sessionStorage.length") == 0


def test_a_key_is_not_accepted_until_the_service_says_so(room):
    page = room.enter(None)
    for key, words in (("a wrong key", "not accepted"), ("the-pacs-key", "no role")):
        page.fill("#key", key)
        page.keyboard.press("Enter")
        expect(page.locator("#wrong-key")).to_contain_text(words)

    page.context.set_offline(True)
    page.keyboard.press("Enter")
    expect(page.locator("#wrong-key")).to_contain_text("could not be checked")
    assert page.evaluate("sessionStorage.length") == 0
    assert "Sick" not in page.content()

    page.context.set_offline(False)
    page.fill("#key", "bobs-own-key")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_count(3)
