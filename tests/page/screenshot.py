"""Retakes docs/worklist.jpg: `python -m tests.page.screenshot`.

The patients, their orders and their waits are made up. Each film is the one in pydicom-data, and each result
is the shipped model's.
"""

import tempfile
from datetime import date
from pathlib import Path

from cxr_triage.worklist.listing import Filters
from tests import films
from tests.page.browser import chromium
from tests.sending import parse, stow
from tests.server import Server
from tests.worklist.ward import Ward

PATIENTS = [
    ("Okafor^Ngozi", 4, {"RequestedProcedurePriority": "STAT"}),
    ("Lindqvist^Åsa", 37, {"RequestedProcedurePriority": "HIGH"}),
    ("Tanaka^Hiro", 12, {"RequestedProcedurePriority": "HIGH"}),
    ("Moreau^Émile", 55, {"ViewPosition": "LL"}),
    ("Haddad^Samir", 131, {}),
    ("Kowalska^Maria", 86, {}),
    ("Brennan^Niall", 9, {}),
    ("Silva^João", 20, {"StudyDate": "20210314"}),
]


def film_of(number, name, tags):
    film = parse((films.SAMPLES / "RG1_UNCR.dcm").read_bytes())
    film.update(
        dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate"), tags.get("StudyDate", date.today()))
    )
    film.SpecificCharacterSet, film.PatientName = "ISO_IR 192", name
    film.PatientID, film.AccessionNumber = f"DEMO-{4810 + 37 * number}", f"XR{20451 + number}"
    film.StudyInstanceUID = f"{film.StudyInstanceUID}.{number}"
    film.update(tags)
    return films.write(film)


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        unset = dict.fromkeys(("DATABASE_URL", "PACS_URL", "WEBHOOK_URL", "API_KEYS"), "")
        with Server(Path(folder, "log"), DATA_DIR=folder, **unset) as server:
            ward = Ward(data_dir=Path(folder))
            for number, (name, minutes, tags) in enumerate(PATIENTS):
                stow(server.http, film_of(number, name, tags)).raise_for_status()
                (study,), _ = ward.listing.page(Filters(search=name))
                ward.age(study, minutes=minutes)
            page = browser.new_page(viewport={"width": 1440, "height": 860})
            page.goto(server.url)
            page.locator(".study").first.click()
            page.locator("#heat").wait_for()
            page.screenshot(path=Path(__file__).parents[2] / "docs/worklist.jpg", quality=85)


if __name__ == "__main__":
    main()
