"""What the running service records of films and readings, and what is then made of it."""

import json
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import sqlalchemy as sa
from pydicom.uid import BasicTextSRStorage, generate_uid

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Film
from cxr_triage.inference.bundle import WEIGHTS, Bundle
from cxr_triage.inference.manifest import OPACITY_SPEC
from cxr_triage.triage.pipeline import Pipeline
from cxr_triage.validation.monitoring import record
from cxr_triage.validation.monitoring.recorder import age_band
from cxr_triage.validation.monitoring.verdicts import load_verdicts
from cxr_triage.worklist.events import InstancesRejected, MarkedRead, MarkedUnread, ReportFinalized
from cxr_triage.worklist.header import PatientId
from cxr_triage.worklist.tables import studies
from tests import films
from tests.sending import film, listed, stow
from tests.server import wait_for


@pytest.fixture
def nothing(pipeline):
    """Give the findings of a reader who says that nothing was there."""
    return dict.fromkeys([*(spec.name for spec in pipeline.findings), "other"], False)


def send(client, pixels=None, **tags):
    """Send a film, and return its study's ID."""
    tags = {"StudyInstanceUID": generate_uid(), **tags}
    stow(client, film(pixels, **tags)).raise_for_status()
    return listed(client, status="all", study_uid=tags["StudyInstanceUID"])[0]["id"]


def apply(client, event):
    client.app.state.services.repository.apply(event)


def figures(client):
    return client.get("/v1/monitoring").raise_for_status().json()


def rows(client, table):
    with client.app.state.services.engine.connect() as connection:
        return connection.execute(table.select()).all()


def test_the_record_outlives_retention_and_holds_no_identifier(make_client, database_url, pipeline):
    client = make_client(DATABASE_URL=database_url, SHADOW="true")
    identifiers = {
        "PatientName": "Zebedee^Quentin",
        "PatientID": "PID-4711",
        "AccessionNumber": "ACC-0815",
        "StudyInstanceUID": generate_uid(),
        "SOPInstanceUID": generate_uid(),
        "PatientBirthDate": "19310203",
    }
    study_id = send(client, StationName="XR1", Manufacturer="Acme", **identifiers)
    apply(client, MarkedRead(study_id, "dr-house", agrees=False, findings={"other": True}))

    services = client.app.state.services
    with services.engine.begin() as connection:
        long_ago = datetime.now(UTC) - timedelta(days=99)
        connection.execute(studies.update().values(changed_at=long_ago, read_at=long_ago))
    services.repository.expire()
    assert rows(client, studies) == rows(client, record.links) == []

    summary = figures(client)
    assert (summary["total"]["films"], summary["total"]["errors"]["missed"]["count"]) == (1, 1)
    assert summary["baseline"]["source"] == "shadow"
    entry, _ = (json.loads(row.entry) for row in sorted(rows(client, record.record)))
    assert [entry[name] for name in ("station", "maker", "view", "age_band")] == ["XR1", "Acme", "PA", "80+"]
    assert entry["result"]["model"].endswith(pipeline.bundle.manifest.version)
    assert entry["result"]["probabilities"].keys() == {spec.name for spec in pipeline.findings}
    assert entry["at"].endswith(":00:00Z")
    kept = str([rows(client, table) for table in (record.record, record.weeks, record.charts)])
    assert not [text for text in (*identifiers.values(), "Zebedee", study_id, "dr-house") if text in kept]
    assert len(load_verdicts(services.engine, pipeline.bundle)) == 1


def test_a_repeat_a_correction_and_a_move_leave_one_film(client):
    uids = {"StudyInstanceUID": generate_uid(), "SOPInstanceUID": generate_uid()}
    send(client, films.leg(), **uids)
    assert figures(client)["total"]["flagged"]["total"] == 0

    content = film(**uids)
    stow(client, content)
    entries = rows(client, record.record)
    stow(client, content)
    assert rows(client, record.record) == entries
    total = figures(client)["total"]
    assert (total["films"], total["flagged"]["total"], total["refusals"]) == (1, 1, {})

    send(client, SOPInstanceUID=uids["SOPInstanceUID"], PatientID="P-2")
    assert figures(client)["total"]["films"] == 1
    assert rows(client, record.record)[: len(entries)] == entries


@pytest.mark.parametrize(
    ("reason", "left"), [("Rejected for Quality Reasons", 0), ("Data Retention Policy Expired", 1)]
)
def test_a_rejected_film_is_taken_out_unless_it_was_only_old(client, reason, left):
    study = client.app.state.services.repository.study(send(client))
    apply(client, InstancesRejected(study.leading.header, tuple(study.instances), reason))
    assert figures(client)["total"]["films"] == left


def test_what_is_no_image_is_no_film(client):
    report = films.dataset(SOPClassUID=BasicTextSRStorage, Modality="SR")
    del report.PixelData
    stow(client, films.write(report)).raise_for_status()
    assert figures(client)["total"]["films"] == 0


def test_a_changed_or_undone_mark_is_not_counted_twice(client):
    study_id = send(client)
    apply(client, MarkedRead(study_id, "ann", agrees=True))
    apply(client, MarkedRead(study_id, "ann", agrees=False))
    agreement = figures(client)["total"]["agreement"]
    assert (agreement["count"], agreement["total"]) == (0, 1)
    apply(client, MarkedUnread(study_id, "ann"))
    assert figures(client)["total"]["readings"] == 0


def test_a_final_report_gives_the_time_to_read_and_no_verdict(client):
    send(client, PatientID="P-9", AccessionNumber="A-9")
    apply(client, ReportFinalized((PatientId(id="P-9"),), "A-9", datetime.now(UTC)))
    total = figures(client)["total"]
    assert [wait["studies"] for wait in total["time_to_read"].values()] == [1]
    assert total["agreement"]["total"] == 0


def test_a_film_that_is_rolled_back_leaves_no_entry(client):
    def fail_at_commit(_connection):
        raise sa.exc.OperationalError("COMMIT", None, OSError("The disk is full."))

    engine = client.app.state.services.engine
    sa.event.listen(engine, "commit", fail_at_commit)
    assert stow(client, film()).is_error
    sa.event.remove(engine, "commit", fail_at_commit)
    assert rows(client, record.record) == []


def test_verdicts_come_with_features_labels_and_the_patient(client, pipeline, nothing):
    for number, (patient, agrees, findings) in enumerate(
        [
            ("P-1", False, {"opacity": True, "other": False}),
            ("P-1", False, nothing),
            ("P-2", True, None),
            ("P-3", False, None),
            ("P-4", None, None),
        ]
    ):
        study_id = send(client, PatientID=patient, StationName=str(number))
        apply(client, MarkedRead(study_id, "ann", agrees=agrees, findings=findings))
    undone = send(client, PatientID="P-5")
    apply(client, MarkedRead(undone, "ann", agrees=True))
    apply(client, MarkedUnread(undone, "ann"))

    services = client.app.state.services
    verdicts = load_verdicts(services.engine, pipeline.bundle)
    sick, well, agreed = sorted(verdicts, key=lambda verdict: verdict.station)
    assessment = services.assess(film())
    assert (sick.abnormal, sick.findings["opacity"]) == (True, True)
    assert (well.abnormal, well.findings) == (False, nothing)
    assert agreed.abnormal == any(finding.present for finding in assessment.findings)
    assert sick.group == well.group != agreed.group
    np.testing.assert_allclose(sick.features, assessment.outputs["features"], rtol=1e-3, atol=1e-4)
    scores = {finding.name: finding.probability for finding in assessment.findings}
    assert sick.probabilities == pytest.approx(scores, abs=0.002)

    retrained = pipeline.bundle.manifest.model_copy(update={"checksums": {WEIGHTS: "other"}})
    assert load_verdicts(services.engine, Bundle(pipeline.bundle.folder, retrained)) == []


@pytest.fixture(params=["replacement", "add-on"])
def alarmist(request, pipeline, tmp_path):
    """Give the folder of a bundle that flags every film."""
    live = pipeline.bundle
    thresholds = live.manifest.thresholds.model_copy(update={"routine_below": None})
    changes = {"format": 2, "version": "alarmist", "thresholds": thresholds}
    spec = OPACITY_SPEC.model_copy(update={"threshold": 0, "map": None})
    if request.param == "add-on":
        changes |= {"name": "extra", "thresholds": None, "encoder": live.manifest.checksums[WEIGHTS]}
        spec = spec.model_copy(update={"name": "extra"})
    manifest = live.manifest.model_copy(update=changes | {"findings": (spec,)})
    channels = len(pipeline.assess(Film(films.chest())).outputs["features"])
    return live.copy(tmp_path / "candidate", manifest, np.zeros((1, channels + 1), np.float32)).folder


def test_a_candidate_is_compared_after_the_answer_and_changes_nothing(
    make_client, alarmist, pipeline, nothing, monkeypatch
):
    may_assess = threading.Event()
    assess = Pipeline.assess

    def held_back(self, *arguments, **options):
        assert self is pipeline or may_assess.wait(30)
        return assess(self, *arguments, **options)

    monkeypatch.setattr(Pipeline, "assess", held_back)
    client = make_client(CANDIDATE_DIR=alarmist)
    study_id = send(client)
    apply(client, MarkedRead(study_id, "ann", agrees=False, findings=nothing))
    before = client.app.state.services.repository.study(study_id)
    assert figures(client)["candidates"] == []

    may_assess.set()
    (comparison,) = wait_for(lambda: figures(client)["candidates"])
    assert comparison["model"].endswith("alarmist")
    assert comparison["films"] == comparison["candidate"]["normal_flagged"]["count"] == 1
    assert client.app.state.services.repository.study(study_id) == before
    assert "alarmist" not in client.get("/v1/models").text


def test_a_candidate_that_sets_no_priority_stops_the_start(make_client, pipeline):
    with pytest.raises(SetupError, match=r"CANDIDATE_DIR.*sets no priority"):
        make_client(CANDIDATE_DIR=pipeline.bundle.folder.with_name("generative-fsl"))


@pytest.mark.parametrize(
    ("years", "band"),
    [(None, "unknown"), (0, "0-17"), (17.9, "0-17"), (18, "18-39"), (79, "65-79"), (104, "80+")],
)
def test_ages_fall_into_bands(years, band):
    assert age_band(years) == band
