"""The benchmarks at a tiny scale: that they run and notice wrong answers, not what they measure."""

import io

import pydicom
import pytest

from benchmarks import calls, outages, overload, protocols, soak, targets, ways
from benchmarks.bench import Bench
from benchmarks.load import Call, drive
from benchmarks.report import MET
from cxr_triage import decode
from cxr_triage.triage.preprocessing import preprocess
from tests.machine import need


@pytest.fixture(scope="module")
def bench():
    return Bench(films=None, models=None, device="cpu", scale=0.01)


def test_the_large_forms_hold_one_picture(bench):
    first, *others = (
        preprocess(decode(dicom).pixels, 224).astype(int) for dicom in bench.films.large_dicoms.values()
    )
    assert [abs(first - other).mean() < 1 for other in others] == [True, True]


def test_a_film_sent_again_is_a_new_study(bench):
    one, two = (pydicom.dcmread(io.BytesIO(bench.films.as_new_study(bench.films.medium_dicom))) for _ in "12")
    assert one.StudyInstanceUID != two.StudyInstanceUID
    assert one.file_meta.MediaStorageSOPInstanceUID == one.SOPInstanceUID != two.SOPInstanceUID


def test_an_answer_without_the_overlay_or_with_an_error_ends_the_run(bench, monkeypatch):
    monkeypatch.setenv("CXR_TRIAGE_PACS_URL", "not passed on, or the service would not start")
    png = bench.films.small_pngs[0]
    with bench.service() as server:
        right = calls.as_when_alone(server.port, calls.raw(calls.WITH_OVERLAY, png))
        assert len(drive([server.port], [right] * 3, clients=2).latencies) == 3
        for request in (calls.raw(calls.PREDICT, png), calls.raw(calls.WITH_OVERLAY, b"")):
            with pytest.raises(SystemExit, match="Wrong answer"):
                drive([server.port], [Call(request, right.is_right)], clients=1)


@pytest.mark.parametrize(
    "part", [ways.bodies, ways.stow, ways.python_api, ways.predict, ways.evaluate, ways.loader]
)
def test_a_part_gives_rates(bench, part):
    rows = list(part(bench))
    assert rows
    assert all("films/s" in row[2] for row in rows)


def test_the_bare_session_gives_rates(bench):
    assert min(targets.bare_rates(bench).values()) > 0


@pytest.mark.parametrize(
    ("architecture", "size", "also"),
    [
        ("resnet18.tv_in1k", 192, [("resnet18", 192)]),
        ("resnet18.tv_in1k", 224, [("resnet18", 224)]),
        ("convnext_tiny.fb_in22k", 192, [("resnet50", 192)]),
        ("resnet50.tv_in1k", 224, []),
    ],
)
def test_the_usual_stack_is_also_timed_with_the_models_own_network(bench, architecture, size, also):
    update = {"input_size": size, "training": {"stages": [{"architecture": architecture}]}}
    model = bench.bundle.manifest.model_copy(update=update)
    assert targets.networks_to_compare(model) == [("resnet50", 224), *also]


def test_the_soak_gets_the_answer_that_it_expects_to_each_kind_of_request(bench):
    answered, *_, process = soak.measure(bench)
    assert answered[-1] == process[-1] == MET


def test_overload_drops_no_connection(bench):
    verdicts = {check: verdict for check, _, verdict in overload.measure(bench)}
    assert verdicts["Answered rightly"] == verdicts["Connections dropped"] == MET


def test_c_store_is_timed_against_stow_rs_and_the_oru_arrives(bench):
    *against_stow, to_the_ris = (result for _, result, _ in protocols.measure(bench))
    assert [result.endswith("×") for result in against_stow] == [True] * 3
    assert to_the_ris.startswith("median")


def test_kills_and_outages_lose_and_double_nothing_over_c_store_and_hl7(bench):
    need("dcmsend")
    _, *checks = outages.measure(bench)
    assert [verdict for *_, verdict in checks] == [MET] * 5, checks
