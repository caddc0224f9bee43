"""The report, the overlay and the rejection note, as dicom3tools, DCMTK and highdicom read them."""

import base64
import io
import subprocess
import time

import highdicom
import numpy as np
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from cxr_triage.delivery.dicom.objects import render
from cxr_triage.imaging import open_dicom
from cxr_triage.triage.wording import NOTICE
from tests import films
from tests.delivery.messages import (
    EFFUSION,
    PICTURE,
    PNEUMOTHORAX,
    not_assessed,
    replacement,
    result,
    small_film,
    withdrawal,
)
from tests.machine import need
from tests.sending import parse

pytestmark = pytest.mark.filterwarnings("error::UserWarning:highdicom")

TYPE_2 = ["PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"]
REPEATED = [*TYPE_2, "AccessionNumber", "ReferringPhysicianName", "IssuerOfPatientID", "StudyDescription"]
SOURCES = {
    "plain": {"IssuerOfPatientID": "St Elsewhere", "StudyDescription": "Chest"},
    "no type 2": dict.fromkeys([*TYPE_2, "AccessionNumber", "ReferringPhysicianName"]),
    "latin": {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg", "StudyID": "É1"},
    "japanese": {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
}
NAMES = {
    "ISO 2022 IR 58": (["", "ISO 2022 IR 58"], b"Zhang^XiaoDong=\x1b$)A\xd5\xc5^\x1b$)A\xd0\xa1\xb6\xab="),
    "GB18030 with a backslash byte": ("GB18030", b"\x81\x5c^\xd0\xa1"),
    "undeclared Latin-1": (None, b"M\xfcller^J\xf6rg"),
    "undeclared UTF-8": (None, "Müller^Jörg".encode()),
    "unknown": ("IR 6, RUS", b"\xbf\xe0\xde^\xc2\xd5"),
}


def file_of(message, *, name_diseases=False):
    return render(message, PICTURE if message.kind == "overlay" else None, name_diseases=name_diseases)


def every_object(message):
    """Return the report, the overlay and the rejection note that can come of one result."""
    rejection = withdrawal(message).replace(kind="rejection")
    return [file_of(one) for one in (message, message.replace(kind="overlay"), rejection)]


def group_of(message, **options):
    report = highdicom.sr.srread(io.BytesIO(file_of(message, **options)))
    (group,) = report.content.get_image_measurement_groups()
    return group


def evaluations_in(group):
    return {one.name.value: one.value.value for one in group.get_qualitative_evaluations()}


def numbers_in(group):
    return {number.name.value: number.value for number in group.get_measurements()}


def texts_in(group):
    return {item.name.meaning: item.value for item in group[0].ContentSequence if item.ValueType == "TEXT"}


def references_in(sequence):
    (study,) = sequence
    return [
        (series.SeriesInstanceUID, item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID)
        for series in study.ReferencedSeriesSequence
        for item in series.ReferencedSOPSequence
    ]


def uids_of(dataset):
    return dataset.SeriesInstanceUID, dataset.SOPClassUID, dataset.SOPInstanceUID


@pytest.fixture
def complaints(tmp_path):
    """Return a function that gives the errors which dciodvfy, and for an SR also dsrdump, finds in a file."""

    def run(program, content):
        (path := tmp_path / "result.dcm").write_bytes(content)
        done = subprocess.run([need(program), path], capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr
        return [line for line in done.stderr.splitlines() if line.startswith(("Error", "E:", "F:"))]

    def check(content):
        is_image = parse(content).Modality == "OT"
        return run("dciodvfy", content) + ([] if is_image else run("dsrdump", content))

    return check


@pytest.mark.parametrize("tags", SOURCES.values(), ids=SOURCES)
def test_every_object_is_valid_and_lies_in_the_film_s_study(tags, complaints):
    source = parse(content := small_film(**tags))

    for made in every_object(result("report", content)):
        assert complaints(made) == []
        assert parse(made).file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
        for keyword in ("StudyInstanceUID", "SpecificCharacterSet", *REPEATED):
            assert (parse(made).get(keyword) or "") == (source.get(keyword) or ""), keyword


def test_invalid_attributes_are_left_empty(complaints):
    tags = {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyDate": "2026.01.31", "StudyTime": "7:5"}

    for made in every_object(result("report", SeriesInstanceUID=None, **tags)):
        assert complaints(made) == []
        assert [parse(made).get(keyword) for keyword in tags] == ["", "", "20260131", ""]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("character_set", "name"), NAMES.values(), ids=NAMES)
def test_a_name_keeps_its_bytes_and_its_character_set(character_set, name):
    name += b" " * (len(name) % 2)
    content = small_film(SpecificCharacterSet=character_set, PatientName="x" * len(name))
    source = open_dicom(content := content.replace(b"x" * len(name), name))

    for made in every_object(result("report", content, assessment={"reason": "Épanchement."})):
        assert open_dicom(made).stored_bytes("PatientName") == name
        assert open_dicom(made).stored_bytes("SpecificCharacterSet") == source.stored_bytes(
            "SpecificCharacterSet"
        )


def test_a_name_that_the_ris_corrected_is_written_in_utf_8():
    message = result("report", **SOURCES["latin"])
    header = message.header.for_patient(message.header.patient.replace(name="山田^太郎"))
    made = parse(file_of(message.replace(header=header)))

    assert (made.SpecificCharacterSet, made.PatientName, made.StudyID) == ("ISO_IR 192", "山田^太郎", "É1")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, ("20260201", "033000", "-0500")),
        ({"TimezoneOffsetFromUTC": "+0900"}, ("20260201", "173000", "+0900")),
        ({"StudyDate": "20260201", "StudyTime": "1729"}, ("20260201", "172900", "-0500")),
        ({"AcquisitionDate": "20260201", "AcquisitionTime": "235959.5"}, ("20260202", "000000", "-0500")),
    ],
    ids=["our zone", "the film's zone", "a clock that runs ahead", "a fraction of a second"],
)
def test_a_result_has_a_time_zone_and_never_predates_its_film(tags, expected):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "EST5")
            time.tzset()
            objects = [parse(made) for made in every_object(result("report", **tags))]
    finally:
        time.tzset()

    for made in objects:
        assert (made.ContentDate, made.ContentTime, made.TimezoneOffsetFromUTC) == expected
        assert (made.InstanceCreationDate, made.InstanceCreationTime) == expected[:2]


def test_every_object_names_the_algorithm_as_contributing_equipment():
    message = result("report")
    other_version = result("report", assessment={"model": {"name": "made-up", "version": "8"}})

    for made in every_object(message):
        (equipment,) = parse(made).ContributingEquipmentSequence
        assert equipment.PurposeOfReferenceCodeSequence[0].CodeValue == "109102"
        assert (equipment.Manufacturer, equipment.SoftwareVersions) == ("cxr-triage", "7")
        assert equipment.ManufacturerModelName == "cxr-triage made-up"
    assert parse(file_of(other_version)).ContributingEquipmentSequence[0].DeviceUID != equipment.DeviceUID


def test_the_report_is_a_preliminary_tid_1500_that_opens_with_the_summary():
    source = parse(content := small_film(SOPClassUID="1.2.3.4"))
    report = parse(file_of(result("report", content)))
    first = report.ContentSequence[0]

    assert (report.SOPClassUID, report.SeriesNumber) == (uid.Comprehensive3DSRStorage, 9001)
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert report.SeriesDescription == "AI triage report: STAT"
    assert first.ConceptNameCodeSequence[0].CodeMeaning == "Summary"
    assert first.TextValue == "STAT: Pneumothorax on the left, 93% likely."
    assert references_in(report.CurrentRequestedProcedureEvidenceSequence) == [uids_of(source)]


def test_the_report_holds_the_findings_the_warnings_and_the_limits():
    group = group_of(message := result("report"))

    assert group.finding_type == codes.SCT.Pneumothorax
    assert evaluations_in(group) == {"priority": "stat", "36118008": "52101004", "60046008": "not_detected"}
    assert numbers_in(group) == {
        **{"f_pneumothorax": 0.93, "f_effusion": 0.04, "p_lung_opacity": 0.3, "p_normal": 0.15},
        **{"urgency": 0.8, "involved": 0.2, "involved_l": 0.1, "involved_r": 0.3},
    }
    assert texts_in(group) == {
        "Tracking Identifier": "Chest X-ray triage",
        "Algorithm Name": "cxr-triage made-up",
        "Algorithm Version": "7",
        "Summary": message.reason,
        "Warning": "The model is not validated on children.",
        "Limits of the model": "Fractures are not looked for.",
        "Comment": NOTICE,
    }
    assert group.source_images[0].referenced_sop_instance_uid == message.header.sop_instance_uid


@pytest.mark.parametrize(
    ("sides", "side", "lung"),
    [("patient", "7771000", "involved_l"), ("image", "image_left", "involved_img_l")],
)
def test_the_standard_s_left_is_used_only_for_the_patient_s_left(sides, side, lung):
    lungs = {"left": 0.1, "right": 0.3, "total": 0.2, "sides": sides}
    group = group_of(result("report", assessment={"involvement": lungs}))
    (finding,) = [item for item in group[0].ContentSequence if item.name == codes.SCT.Pneumothorax]
    (laterality,) = finding.ContentSequence

    assert (laterality.name, laterality.value.value) == (codes.SCT.Laterality, side)
    assert numbers_in(group)[lung] == 0.1


def test_a_disease_is_named_only_if_the_setting_allows_it():
    message = result("report")
    named = group_of(message, name_diseases=True)

    assert not any(word in made.lower() for made in every_object(message) for word in (b"covid", b"viral"))
    assert (named.finding_type.value, numbers_in(named)["p_covid"]) == ("covid", 0.5)


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"label": "normal"}, "36118008"),
        ({"label": "normal", "findings": [EFFUSION], "priority": "routine"}, "normal"),
        ({"label": "normal", "findings": [EFFUSION], "priority": "urgent"}, None),
    ],
)
@pytest.mark.parametrize("name_diseases", [False, True])
def test_only_a_routine_film_is_called_normal(changes, finding, name_diseases):
    group = group_of(result("report", assessment=changes), name_diseases=name_diseases)

    assert (group.finding_type and group.finding_type.value) == finding


def test_the_report_of_a_bundle_with_any_words_is_valid(complaints):
    code = {"value": "épanchement\\pleural", "scheme": "99SITE", "meaning": "épanchement pleural " * 5}
    changes = {
        "label": "a\\b",
        "probabilities": {"tuberculosis_active": 0.2, "a\\b": 0.8},
        "findings": [PNEUMOTHORAX | {"name": "épanchement", "words": "胸水" * 30, "code": code}],
        "model": {"name": "m" * 80, "version": "1\\2"},
    }

    assert complaints(file_of(result("report", assessment=changes), name_diseases=True)) == []


def test_every_code_is_in_the_standard_s_dictionary_or_the_declared_scheme():
    report = parse(file_of(result("report")))
    items = [item for one in report.iterall() if one.VR == "SQ" for item in one if "CodeValue" in item]
    (declared,) = report.CodingSchemeIdentificationSequence

    for scheme in ("DCM", "SCT", "LN", "UCUM"):
        known = {(code.value, code.meaning.lower()) for code in getattr(codes, scheme).concepts.values()}
        used = {(i.CodeValue, i.CodeMeaning.lower()) for i in items if i.CodingSchemeDesignator == scheme}
        assert used
        assert used <= known
    others = {item.CodingSchemeDesignator for item in items} - {"DCM", "SCT", "LN", "UCUM", "RFC5646"}
    assert others == {declared.CodingSchemeDesignator} == {"99CXRTRIAGE"}


def test_a_film_that_was_not_assessed_gets_a_report_that_says_why(complaints):
    content = file_of(message := not_assessed("report"))
    group = group_of(message)

    assert complaints(content) == []
    assert parse(content).SeriesDescription == "AI triage report: NOT ASSESSED"
    assert parse(content).ContentSequence[0].TextValue == "NOT ASSESSED: The file is cut short."
    assert evaluations_in(group) == {"priority": "not_assessed", "cause": "truncated"}
    assert (group.finding_type, numbers_in(group)) == (None, {})


@pytest.mark.parametrize(
    ("follow", "opening", "title"),
    [(replacement, "STAT: ", "113001"), (withdrawal, "WITHDRAWN: The film is another patient's.", "113037")],
)
def test_a_correction_names_its_predecessor_and_rejects_only_our_own_objects(
    follow, opening, title, complaints
):
    first = result("report")
    old_report, old_overlay = (parse(file_of(first.replace(kind=kind))) for kind in ("report", "overlay"))
    report, note = (file_of(follow(first).replace(kind=kind)) for kind in ("report", "rejection"))

    assert complaints(report) + complaints(note) == []
    assert parse(report).ContentSequence[0].TextValue.startswith(opening)
    assert references_in(parse(report).PredecessorDocumentsSequence) == [uids_of(old_report)]
    assert parse(note).ConceptNameCodeSequence[0].CodeValue == title
    assert references_in(parse(note).CurrentRequestedProcedureEvidenceSequence) == [
        uids_of(old_report),
        uids_of(old_overlay),
    ]
    assert [
        (item.ValueType, item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)
        for item in parse(note).ContentSequence[-2:]
    ] == [("COMPOSITE", old_report.SOPInstanceUID), ("IMAGE", old_overlay.SOPInstanceUID)]


def test_a_withdrawal_repeats_no_finding_and_no_priority():
    group = group_of(withdrawal(result("report")))

    assert (group.finding_type, evaluations_in(group), numbers_in(group)) == (None, {}, {})


def test_a_rejection_note_names_no_overlay_that_was_never_sent():
    note = parse(file_of(replacement(not_assessed("rejection"), kinds=("report",))))
    (rejected,) = references_in(note.CurrentRequestedProcedureEvidenceSequence)

    assert rejected[1] == uid.Comprehensive3DSRStorage


def test_the_overlay_shows_the_finding_and_points_to_its_film():
    message = result("overlay").replace(orientation=("L", "F"))
    capture = parse(file_of(message))
    colourful = np.ptp(capture.pixel_array, axis=2) > 30
    rows, columns = np.nonzero(colourful)

    assert (capture.SOPClassUID, capture.SeriesNumber) == (uid.SecondaryCaptureImageStorage, 9002)
    assert columns.mean() > capture.Columns / 2
    assert rows.mean() < capture.Rows / 2
    assert capture.PatientOrientation == ["L", "F"]
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == message.header.sop_instance_uid
    assert capture.ImageComments.startswith(NOTICE)


def test_predict_gives_valid_objects_and_never_one_uid_for_two_contents(client, complaints):
    content = (films.SAMPLES / "RG1_UNCR.dcm").read_bytes()
    first, second = (client.post("/v1/predict?dicom=true", content=content).json()["dicom"] for _ in range(2))

    assert [one["kind"] for one in first] == ["report", "overlay"]
    assert len({one["sop_instance_uid"] for one in first + second}) == 4
    for one in first:
        made = base64.b64decode(one["content"])
        assert complaints(made) == []
        assert parse(made).StudyInstanceUID == parse(content).StudyInstanceUID
    assert client.post("/v1/predict?dicom=true", content=films.png()).json()["code"] == "not_dicom"
