"""The monitoring page and the saved report, in Chromium."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from benchmarks.monitoring import made_up_week
from cxr_triage.validation.monitoring.drift import BASELINE_FILMS
from cxr_triage.validation.monitoring.monitor import Monitor
from tests.monitoring.entries import scanner, write
from tests.page.browser import chromium

STATION = "<b>Ward & 3</b>"


def assert_accessible(page):
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()


def test_an_operator_unlocks_filters_saves_and_accepts_a_new_baseline(engine, serve, tmp_path):
    now = datetime.now(UTC)
    normal = np.random.default_rng(0)
    write(
        engine,
        *made_up_week((now - timedelta(weeks=2)).date(), 60, random.Random(0)),
        *scanner(normal, BASELINE_FILMS, station=STATION, at=now - timedelta(weeks=1), shadow=True),
        *scanner(normal, 100, shift=1, station=STATION, at=now),
    )
    Monitor(engine).catch_up()
    server = serve(API_KEYS="ops:operator:secret")

    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(30_000)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{server.url}/monitoring")
        page.get_by_label("API key").fill("secret")
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.keyboard.press("Enter")

        films = page.locator(".headlines .value").first
        films.wait_for()
        expect(films).to_have_text("660")
        expect(page.locator(".drift")).to_contain_text(f"Films from {STATION} have changed")
        expect(page.locator(".plots svg")).to_have_count(6)
        assert_accessible(page)

        page.get_by_role("combobox", name="Station").select_option(STATION)
        expect(films).to_have_text("600", timeout=30_000)
        with page.expect_download() as download:
            page.get_by_role("button", name="Save the report").click()
        download.value.save_as(tmp_path / "report.html")

        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Accept as the new baseline").click()
        page.locator(".drift").wait_for(state="detached")

        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.get_by_role("button", name="Lock").click()
        expect(page.locator(".figures")).to_have_count(0)
        assert errors == []
        assert all(url.startswith(server.url) for url in requests)

        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".scope")).to_contain_text(f"station {STATION}")
        expect(films).to_have_text("600")
        assert_accessible(page)
