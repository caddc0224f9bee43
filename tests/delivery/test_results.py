import base64
import io
import subprocess
from datetime import UTC, datetime

import highdicom
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.sr.codedict import codes

from cxr_triage.delivery.results import Result, encode
from cxr_triage.delivery.source import identity_of
from cxr_triage.imaging import overlay_jpeg, read_header
from cxr_triage.triage.wording import NOTICE
from tests import films
from tests.machine import need
from tests.sending import film, parse
from tests.worklist.ward import PROBABILITIES, prediction

pytestmark = pytest.mark.filterwarnings("error::UserWarning:highdicom")

PICTURE = overlay_jpeg(films.chest(), np.eye(7), caption="A caption")
TYPE_2 = "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber"
SOURCES = {
    "plain": {
        "PatientOrientation": ["L", "F"],
        "IssuerOfPatientID": "St Elsewhere",
        "StudyDescription": "Chest",
    },
    "no type 2": dict.fromkeys([*TYPE_2.split(), "ReferringPhysicianName"]),
    "latin": {
        "SpecificCharacterSet": "ISO_IR 100",
        "PatientName": "Müller^Jörg",
        "ReferringPhysicianName": "Éa",
    },
    "japanese": {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
    "careless": {
        "PatientSex": "U",
        "PatientBirthDate": "00000000",
        "StudyDate": "2026.01.31",
        "StudyTime": "7:5",
        "PatientOrientation": "x",
    },
}


def result_of(content, answer=None):
    made_at = datetime(2026, 2, 1, tzinfo=UTC)
    return Result(
        source=identity_of(read_header(content)), prediction=answer or prediction(), made_at=made_at
    )


def read_report(result):
    return highdicom.sr.srread(io.BytesIO(encode(result).content))


def numbers_in(report):
    (group,) = report.content.get_image_measurement_groups()
    return {number.name.value: number.value for number in group.get_measurements()}


def complaints(content, folder):
    (path := folder / "result.dcm").write_bytes(content)
    checked = subprocess.run([need("dciodvfy"), path], capture_output=True, text=True, errors="replace")
    assert checked.returncode == 0, checked.stderr
    return [line for line in checked.stderr.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize("tags", SOURCES.values(), ids=SOURCES)
def test_both_objects_are_valid_and_lie_in_the_film_s_study(tags, tmp_path):
    source = parse(content := film(**tags))

    for picture in (None, PICTURE):
        made = encode(result_of(content), picture).content
        assert complaints(made, tmp_path) == []
        for keyword in (
            "StudyInstanceUID",
            "PatientID",
            "PatientName",
            "AccessionNumber",
            "IssuerOfPatientID",
        ):
            assert parse(made).get(keyword, "") == source.get(keyword, "")


@pytest.mark.parametrize(
    ("picture", "series"), [(None, ("SR", 9001)), (PICTURE, ("OT", 9002))], ids=["SR", "SC"]
)
def test_valid_attributes_are_repeated_and_invalid_ones_left_empty(picture, series):
    source = parse(content := film(**SOURCES["plain"], **SOURCES["latin"]))
    made = parse(encode(result_of(content), picture).content)
    careless = parse(encode(result_of(film(**SOURCES["careless"])), picture).content)

    assert (made.Modality, made.SeriesNumber) == series
    assert (made.Manufacturer, made.SpecificCharacterSet) == ("cxr-triage", "ISO_IR 192")
    assert made.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    for keyword in (*TYPE_2.split(), "ReferringPhysicianName", "StudyDescription"):
        assert made.get(keyword) == source.get(keyword), keyword
    assert (careless.PatientSex, careless.PatientBirthDate, careless.StudyTime) == ("", "", "")
    assert careless.StudyDate == "20260131"


def test_the_lungs_are_named_by_the_patient_s_sides_where_those_are_known():
    lungs = {"left": 0.1, "right": 0.3, "total": 0.2, "sides": "patient"}
    numbers = numbers_in(read_report(result_of(film(), prediction(involvement=lungs))))

    assert (numbers["involved_l"], numbers["involved_r"], numbers["involved"]) == (0.1, 0.3, 0.2)


def test_the_report_of_a_bundle_with_any_labels_is_valid(tmp_path):
    labels = {"tuberculosis_active": 0.5, "épanchement pleural " * 5: 0.3, "a\\b": 0.2}
    report = encode(result_of(film(), prediction(label="tuberculosis_active", probabilities=labels)))

    assert complaints(report.content, tmp_path) == []


def test_the_report_is_a_preliminary_tid_1500_with_the_whole_result():
    source = parse(content := film(SOPClassUID="1.2.3.4"))
    report = read_report(result_of(content))
    (group,) = report.content.get_image_measurement_groups()
    texts = {item.name.meaning: item.value for item in group[0].ContentSequence if item.ValueType == "TEXT"}
    numbers = numbers_in(report)

    assert (report.SOPClassUID, report.ContentTemplateSequence[0].TemplateIdentifier) == (
        uid.Comprehensive3DSRStorage,
        "1500",
    )
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert (group.finding_type.value, group.finding_type.meaning) == ("lung_opacity", "Lung opacity")
    assert [(e.name.value, e.value.value) for e in group.get_qualitative_evaluations()] == [
        ("priority", "urgent")
    ]
    assert {label: numbers[f"p_{label}"] for label in PROBABILITIES} == PROBABILITIES
    assert (numbers["involved_img_l"], numbers["involved_img_r"]) == (0.1, 0.3)
    assert (texts["Algorithm Name"], texts["Algorithm Version"]) == ("cxr-triage made-up", "7")
    assert (texts["Summary"], texts["Comment"]) == ("It is urgent.", NOTICE)
    assert group.source_images[0].referenced_sop_instance_uid == source.SOPInstanceUID
    assert report.get_evidence() == [
        (source.StudyInstanceUID, source.SeriesInstanceUID, source.SOPInstanceUID, "1.2.3.4")
    ]


def test_every_code_is_in_the_standard_s_dictionary_or_the_declared_scheme():
    report = parse(encode(result_of(film())).content)
    items = [
        item for element in report.iterall() if element.VR == "SQ" for item in element if "CodeValue" in item
    ]
    (declared,) = report.CodingSchemeIdentificationSequence

    for scheme in ("DCM", "SCT", "LN", "UCUM"):
        known = {(code.value, code.meaning.lower()) for code in getattr(codes, scheme).concepts.values()}
        used = {
            (item.CodeValue, item.CodeMeaning.lower())
            for item in items
            if item.CodingSchemeDesignator == scheme
        }
        assert used
        assert used <= known
    others = {item.CodingSchemeDesignator for item in items} - {"DCM", "SCT", "LN", "UCUM", "RFC5646"}
    assert others == {declared.CodingSchemeDesignator} == {"99CXRTRIAGE"}


def test_the_capture_holds_the_overlay_and_points_to_its_film():
    capture = parse(encode(result_of(content := film()), PICTURE).content)
    shown = np.asarray(Image.open(io.BytesIO(PICTURE)))

    assert capture.SOPClassUID == uid.SecondaryCaptureImageStorage
    assert np.abs(capture.pixel_array.astype(int) - shown).mean() < 1
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == parse(content).SOPInstanceUID
    assert capture.ImageComments.startswith(NOTICE)


def test_a_result_gives_the_same_bytes_each_time_and_any_other_result_other_uids():
    content = film()
    results = [
        result_of(content),
        result_of(film()),
        result_of(content.replace(b"P-1", b"P-2")),
        result_of(content, prediction("stat")),
        result_of(content, prediction(model={"name": "made-up", "version": "8"})),
    ]

    assert all(
        encode(results[0], picture) == encode(result_of(content), picture) for picture in (None, PICTURE)
    )
    assert (
        len({encode(result, picture).sop_instance_uid for result in results for picture in (None, PICTURE)})
        == 10
    )


def test_predict_gives_the_objects_for_a_real_film(client, tmp_path):
    content = (films.SAMPLES / "RG1_UNCR.dcm").read_bytes()
    objects = client.post("/v1/predict?dicom=true", content=content).json()["dicom"]

    assert [one["kind"] for one in objects] == ["report", "overlay"]
    for one in objects:
        made = base64.b64decode(one["content"].rpartition(",")[2])
        assert complaints(made, tmp_path) == []
        assert parse(made).StudyInstanceUID == parse(content).StudyInstanceUID
    assert client.post("/v1/predict?dicom=true", content=films.png()).json()["code"] == "not_dicom"
