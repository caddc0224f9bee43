"""Retakes docs/worklist.jpg: `python -m tests.page.screenshot`.

The patients, their orders and their waits are made up. Each film is the one in pydicom-data, and each result
is the shipped model's.
"""

import tempfile
from datetime import timedelta
from pathlib import Path

from cxr_triage.worklist.tables import now, studies
from tests import films
from tests.page.browser import chromium
from tests.sending import listed, parse, stow
from tests.server import Server
from tests.worklist.ward import Ward

PATIENTS = [
    ("Okafor^Ngozi", 4, {"RequestedProcedurePriority": "STAT"}),
    ("Lindqvist^Åsa", 37, {"RequestedProcedurePriority": "HIGH"}),
    ("Tanaka^Hiro", 12, {"RequestedProcedurePriority": "HIGH"}),
    ("Haddad^Samir", 131, {}),
    ("Kowalska^Maria", 86, {}),
    ("Moreau^Émile", 55, {"PixelData": b"\0\0"}),
    ("Silva^João", 20, {}),
    ("Brennan^Niall", 9, {}),
]


def film_of(number, name, taken, tags):
    film = parse((films.SAMPLES / "RG1_UNCR.dcm").read_bytes())
    for level in ("Study", "Series", "Acquisition", "Content"):
        film.update({f"{level}Date": f"{taken:%Y%m%d}", f"{level}Time": f"{taken:%H%M%S}"})
    film.SpecificCharacterSet = "ISO_IR 192"
    film.PatientName = name
    film.PatientID = f"DEMO-{4810 + 37 * number}"
    film.AccessionNumber = f"XR{20451 + number}"
    film.StudyDescription = "Chest PA"
    film.StudyInstanceUID = f"{film.StudyInstanceUID}.{number}"
    film.SOPInstanceUID = f"{film.SOPInstanceUID}.{number}"
    film.update(tags)
    return films.write(film)


def admit_patients(server, ward):
    for number, (name, minutes, tags) in enumerate(PATIENTS):
        taken = now() - timedelta(minutes=minutes)
        stow(server.http, film_of(number, name, taken, tags)).raise_for_status()
        with ward.engine.begin() as connection:
            connection.execute(
                studies.update().where(studies.c.patient_name == name), {"waiting_since": taken}
            )


def main():
    unset = dict.fromkeys(("DATABASE_URL", "PACS_URL", "WEBHOOK_URL", "HL7_URL", "FHIR_URL", "API_KEYS"), "")
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium() as browser,
        Server(Path(folder, "log"), DATA_DIR=folder, **unset) as server,
    ):
        admit_patients(server, Ward(data_dir=Path(folder)))
        colleague = {"study_id": listed(server.http)[1]["id"]}
        server.http.put("/page/presence", json=colleague, headers={"Page-Reader": "colleague"})
        page = browser.new_page(viewport={"width": 1440, "height": 860})
        page.goto(server.url)
        page.click("#start")
        page.locator("[data-phase=ready]").wait_for()
        page.mouse.move(0, 0)
        page.screenshot(path=Path(__file__).parents[2] / "docs/worklist.jpg", quality=85)


if __name__ == "__main__":
    main()
