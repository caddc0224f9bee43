"""What a DICOM header says: the view, which way up the film lies, the patient's age and name."""

import numpy as np
import pytest

from cxr_triage.imaging import TaggedView, decode, open_dicom, patient_age, read_header, tagged_view
from tests.films import dataset, dicom, png, write
from tests.imaging.forms import FILM, FORMS
from tests.imaging.writers import item


def coded(value, meaning):
    """Return a sequence with one SNOMED CT code."""
    return [item(CodeValue=value, CodingSchemeDesignator="SCT", CodeMeaning=meaning)]


CLAIMS = {
    TaggedView.FRONTAL: [
        *({"Modality": name} for name in ("DX", "OT", "RF", "XR")),
        *({"BodyPartExamined": name} for name in ("Thorax", "TORAX", "CHESTABDOMEN", "PORT CHEST", "RIB")),
        *({"ViewPosition": name} for name in ("AP", "p.a.")),
        {"ViewPosition": None, "ViewCodeSequence": coded("272479007", "p.-a. Strahlengang")},
        {"ViewPosition": "PA", "ViewCodeSequence": coded("399067008", "lateral")},
        {"BodyPartExamined": "CHEST", "AnatomicRegionSequence": coded("818981001", "Abdomen")},
    ],
    TaggedView.UNSTATED: [
        {"Modality": None, "BodyPartExamined": None, "ViewPosition": None},
        {"Modality": "", "BodyPartExamined": "", "ViewPosition": ""},
        *({"ViewPosition": name} for name in ("PA LAT", "BILATERAL", "LLD", "FACE")),
    ],
    TaggedView.LATERAL: [
        *({"ViewPosition": name} for name in ("LL", "RL", "lat", "LATERAL")),
        {"ViewPosition": None, "ViewCodeSequence": coded("399173006", "links seitlich")},
    ],
    TaggedView.OTHER_PART: [
        *({"BodyPartExamined": name} for name in ("ABDOMEN", "KNEE", "Hand", "L-SPINE")),
        {"BodyPartExamined": "", "AnatomicRegionSequence": coded("24136001", "Hip joint")},
    ],
}


@pytest.mark.parametrize(("view", "tags"), [(view, tags) for view, cases in CLAIMS.items() for tags in cases])
def test_a_radiograph_is_decoded_whatever_its_tags_claim(view, tags):
    film = decode(dicom(FILM, **tags))
    assert np.array_equal(film.pixels, FILM)
    assert tagged_view(film.header) is view


def test_only_a_claim_of_something_else_justifies_a_refusal():
    codes = {view: refusal.code for view in TaggedView if (refusal := view.refusal())}
    assert codes == {"lateral": "lateral_view", "other_part": "not_chest", "other_modality": "not_chest"}


@pytest.mark.parametrize(
    ("orientation", "stored", "rotation", "side"),
    [
        ("L\\F", FILM, 0, "L"),
        ("F\\R", np.rot90(FILM), 90, "L"),
        ("R\\H", np.rot90(FILM, 2), 180, "L"),
        ("H\\L", np.rot90(FILM, 3), 270, "L"),
        ("fp\\ra", np.rot90(FILM), 90, "L"),
        ("R\\F", np.fliplr(FILM), 0, "R"),
        ("F\\L", FILM.T, 90, "R"),
        ("L\\H", np.flipud(FILM), 180, "R"),
        ("H\\R", np.rot90(FILM, 2).T, 270, "R"),
    ],
)
def test_a_film_is_turned_upright_and_never_mirrored(orientation, stored, rotation, side):
    film = decode(dicom(np.ascontiguousarray(stored), PatientOrientation=orientation))
    assert np.array_equal(film.pixels, FILM if side == "L" else np.fliplr(FILM))
    assert (film.rotation, film.side_on_right, film.orientation) == (rotation, side, (side, "F"))


@pytest.mark.parametrize("orientation", [None, "", "F", "F\\H", "L\\R", "X\\H", "A\\F", "L\\P", "R\\H\\A"])
def test_an_orientation_that_gives_no_turn_and_no_side_changes_nothing(orientation):
    film = decode(dicom(FILM, PatientOrientation=orientation))
    assert np.array_equal(film.pixels, FILM)
    assert (film.rotation, film.side_on_right) == (0, None)


@pytest.mark.parametrize(("orientation", "turn"), [("L\\F", 180), ("R\\H", 180), ("F\\R", 270)])
def test_a_film_that_is_turned_against_its_header_has_no_known_sides(orientation, turn):
    film = decode(dicom(FILM, PatientOrientation=orientation)).turned(turn)
    assert film.side_on_right is None
    assert np.array_equal(film.pixels, np.rot90(FILM, -film.rotation // 90))


@pytest.mark.parametrize(
    ("tags", "years"),
    [
        ({"PatientAge": "045Y"}, 45),
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientAge": "026W"}, 0.498),
        ({"PatientAge": "003D"}, 0.008),
        ({"PatientAge": "62"}, 62),
        ({"PatientAge": "adult"}, 56),
        ({"PatientAge": "000Y"}, 56),
        ({"PatientAge": "000D", "PatientBirthDate": ""}, 0),
        ({"PatientBirthDate": "20250701"}, 0.5),
        ({"StudyDate": "", "AcquisitionDate": "19800101"}, 10),
        ({"StudyDate": "19010101"}, None),
        ({"PatientBirthDate": "00000000"}, None),
        ({"PatientBirthDate": None}, None),
    ],
)
def test_the_age_comes_from_its_tag_or_else_from_the_dates(tags, years):
    assert patient_age(read_header(dicom(FILM, **tags))) == pytest.approx(years, abs=0.001)


def test_a_child_comes_of_age_on_the_birthday():
    eve, birthday = (
        dataset(FILM, PatientBirthDate="20080301", StudyDate=day) for day in ("20260228", "20260301")
    )
    assert patient_age(eve) < 18 == patient_age(birthday)


def test_a_film_without_a_header_claims_nothing():
    film = decode(png(FILM))
    assert (tagged_view(film.header), patient_age(film.header)) == (TaggedView.UNSTATED, None)


@pytest.mark.parametrize("name", ["dicom", "deflated", "rle", "jpeg 2000"])
def test_an_opened_file_is_decoded_with_the_header_that_it_has(name):
    file = open_dicom(FORMS[name]())
    for film in decode(file), decode(file):
        assert film.header is file.header
        assert np.array_equal(film.pixels, FILM)


@pytest.mark.parametrize("name", ["dicom", "deflated", "big endian", "no meta, implicit", "jpeg 2000"])
def test_the_header_is_read_although_the_pixels_are_cut(name):
    header = read_header(FORMS[name]()[:-3000])
    assert (header.PatientID, header.Rows) == ("P-1", len(FILM))
    assert header.file_meta.TransferSyntaxUID.is_transfer_syntax
    assert "PixelData" not in header


def test_the_header_keeps_names_and_holds_no_half_value():
    ds = dataset(FILM, SpecificCharacterSet="ISO_IR 192", PatientName="Müller^山田")
    content = write(ds)
    header = read_header(content[: content.index(ds.StudyInstanceUID.encode()) + 20])
    assert header.PatientName == "Müller^山田"
    assert "StudyInstanceUID" not in header


def test_a_chinese_name_is_shown_without_its_escapes_and_keeps_its_bytes():
    stored = b"Li^Ming=\x1b$)A" + "李".encode("gb2312") + b"^\x1b$)A" + "明".encode("gb2312") + b" "
    content = dicom(FILM, SpecificCharacterSet=["", "ISO 2022 IR 58"], PatientName="x" * len(stored))
    file = open_dicom(content.replace(b"x" * len(stored), stored, 1))
    assert str(file.header.PatientName) == "Li^Ming=李^明"
    assert file.stored_bytes("PatientName") == stored
    assert file.stored_bytes("IssuerOfPatientID") == b""


def test_the_items_of_a_un_sequence_are_little_endian_in_a_big_endian_file():
    header = read_header(FORMS["big endian, un sequence"]())
    assert (header.ProcedureCodeSequence[0].CodeValue, header.PatientName) == ("RPID16", "Doe^Jane")
