"""The report, the CSV, their routes and their command."""

import csv
import io
import re
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from cxr_triage.cli.commands import cli
from cxr_triage.errors import SetupError
from cxr_triage.validation.monitoring.plots import count_ticks, share_ticks, wait_ticks
from tests.monitoring.entries import MONDAY, candidate, film, reading, write

MARKUP = '<img src=x onerror="alert(1)">'
FORMULA = "=1+1 Röntgen"
KEYS = "pacs:sender:of-the-pacs,ann:reader:of-a-reader,ops:operator:of-an-operator"
UNTIL = {"until": "2024-01-14"}


@pytest.fixture
def record(engine):
    write(
        engine,
        film("a", "stat", "opacity", station=MARKUP, maker=MARKUP, model=MARKUP),
        reading("a", False, {MARKUP: True}, priority="stat"),
        candidate("a"),
        film("b", station=FORMULA, at=MONDAY + timedelta(weeks=1)),
        film("c", "not_assessed", station=FORMULA, at=MONDAY + timedelta(weeks=1)),
    )


def test_the_report_needs_no_other_file_and_keeps_text_as_text(record, client):
    answer = client.get("/v1/monitoring/report.html", params=UNTIL)
    assert answer.headers["content-disposition"].startswith("attachment")
    assert answer.text.count("<svg") == 6
    assert "Candidate next 2 against the readers" in answer.text
    assert "&lt;img src=x" in answer.text
    assert not re.search(r"<(img|script|link|button)|href=|url\(|@import", answer.text)


def test_the_csv_has_a_row_for_each_cell_and_no_formula(record, client):
    content = client.get("/v1/monitoring/report.csv", params=UNTIL).content
    first, second = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))
    assert (first["week"], first["station"], first["stat"]) == ("2024-01-01", MARKUP, "1")
    assert first["missed"] == first[f"finding_{MARKUP}_missed"] == "1"
    assert float(first["stat_median_seconds"]) == pytest.approx(600, rel=0.19)
    assert (second["station"], second["films"], second["refusal_not_chest"]) == (f"'{FORMULA}", "2", "1")
    assert second["stat_median_seconds"] == ""


def test_a_new_site_gets_empty_figures(client):
    summary = client.get("/v1/monitoring").json()
    assert (summary["total"]["films"], summary["weeks"], summary["baseline"]) == (0, [], None)
    assert "No films came" in client.get("/v1/monitoring/report.html").text
    assert client.get("/v1/monitoring/report.csv").text.count("\n") == 1


@pytest.mark.parametrize("query", ["weeks=0", "weeks=521", "until=0001-01-01", "until=soon", "station=%00"])
def test_a_bad_selection_is_refused(client, query):
    assert client.get(f"/v1/monitoring?{query}").json()["code"] == "invalid_request"


def test_readers_may_look_and_only_operators_may_reset(make_client):
    client = make_client(API_KEYS=KEYS)

    def statuses(key):
        headers = {"Authorization": f"Bearer {key}"}
        paths = [
            "/monitoring/view",
            *(f"/v1/monitoring{end}" for end in ("", "/drift", "/report.html", "/report.csv")),
        ]
        reset = client.post("/v1/monitoring/baseline", json={"station": "XR1"}, headers=headers)
        return {client.get(path, headers=headers).status_code for path in paths}, reset.status_code

    assert statuses("wrong") == ({401}, 401)
    assert statuses("of-the-pacs") == ({403}, 403)
    assert statuses("of-a-reader") == ({200}, 403)
    assert statuses("of-an-operator") == ({200}, 404)


@pytest.mark.parametrize(
    ("name", "text"), [("report.html", "<svg"), ("counts.CSV", '"week","station","model"')]
)
def test_the_command_writes_either_file(record, tmp_path, name, text):
    arguments = ["monitoring", str(tmp_path / name), "--until", "2024-01-14", "--station", FORMULA]
    done = CliRunner().invoke(cli, arguments, env={"CXR_TRIAGE_DATA_DIR": str(tmp_path / "data")})
    assert "covers 2 films" in done.output
    assert text in (tmp_path / name).read_text(encoding="utf-8")


def test_the_command_does_not_report_on_a_database_that_it_has_just_made(tmp_path):
    arguments = ["monitoring", str(tmp_path / "report.html")]
    done = CliRunner().invoke(cli, arguments, env={"CXR_TRIAGE_DATA_DIR": str(tmp_path / "elsewhere")})
    assert isinstance(done.exception, SetupError)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("most", [0, 1, 3, 6, 39, 40, 51, 100, 999, 6411, 10**6])
def test_an_axis_holds_its_greatest_value_in_a_few_steps(most):
    assert most <= max(count_ticks(most)) <= max(2 * most, 1)
    assert 2 <= len(count_ticks(most)) <= 6
    assert len(wait_ticks([most])) >= 2
    assert max(share_ticks(min(most / 100, 1))) <= 1
