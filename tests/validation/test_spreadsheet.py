"""A site's own list of films: its file format, its headings, its words and its PACS export."""

import openpyxl
import pytest

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog import Box, SheetOptions, read_catalog
from tests import films

OURS = SheetOptions(
    columns={"path": "Datei", "label": "Befund", "effusion": "Erguß?"},
    labels={"NAD": "normal", "Auffällig": "abnormal", "unklar": "skip", "ja": "yes"},
)
ROWS = [
    ["Röntgen Thorax 2026"],
    [],
    ["Datei", "Befund", "Erguß?", "Label"],
    ["a.png", "NAD", 0, "other column"],
    ["b.png", "auffällig", "Ja"],
    ["c.png"],
    ["d.png", "Unklar"],
]
EXPECTED = [("a.png", "normal", {"effusion": False}), ("b.png", "abnormal", {"effusion": True})]


@pytest.fixture
def folder(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.png").touch()
    return tmp_path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the audit"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def read(source, options=None, notes=None):
    notify = [].append if notes is None else notes.append
    records = read_catalog(source, make_splits=False, options=options, notify=notify)
    return [(record.path.name, record.label, record.findings) for record in records]


def listed(folder, text):
    (folder / "list.csv").write_text(text, encoding="utf-8")
    return folder / "list.csv"


def test_a_workbook_is_read_with_its_own_headings_and_words_and_skips_are_counted(folder):
    notes = []
    assert read(workbook(folder / "list.xlsx", Films=ROWS), OURS, notes) == EXPECTED
    assert notes == [
        "Skipped 1 of 4 rows with a blank label (row 6).",
        "Skipped 1 of 4 rows with a label that is to be skipped (row 7).",
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(folder, encoding):
    (folder / "list.csv").write_text("\n".join(";".join(map(str, row)) for row in ROWS), encoding=encoding)
    with pytest.raises(SetupError, match="--encoding"):
        read(folder / "list.csv", OURS)
    assert read(folder / "list.csv", SheetOptions(OURS.columns, OURS.labels, encoding=encoding)) == EXPECTED


def test_two_sheets_of_films_need_a_choice(folder):
    source = workbook(folder / "list.xlsx", May=ROWS[:4], June=ROWS)
    with pytest.raises(SetupError, match=r"May, June\. Choose one with --sheet"):
        read(source, OURS)
    assert read(source, SheetOptions(OURS.columns, OURS.labels, sheet="june")) == EXPECTED


@pytest.mark.parametrize(("name", "cause"), [("list.xlsx", "no .xlsx workbook"), ("list.xls", "Save it as")])
def test_a_file_that_is_no_workbook_is_refused(folder, name, cause):
    (folder / name).write_text("path,label\n")
    with pytest.raises(SetupError, match=cause):
        read(folder / name)


def test_findings_alone_give_a_label(folder):
    text = "path,Lung Opacity,Pleural Effusion,cardiomegaly,pneumothorax\n"
    text += "a.png,0,0.0,no,FALSE\nb.png,,Y,,\nc.png,,,,0\nd.png,,,,\n"
    assert [label for _, label, _ in read(listed(folder, text))] == ["normal", "abnormal", "unspecified"]


def test_a_label_may_list_several_findings_and_boxes_are_read(folder):
    source = listed(folder, "path,label,boxes\na.png,Effusion|Lung Opacity,effusion:0.1 0.5 0.3 0.2\n")
    (record,) = read_catalog(source)
    assert [record.shows(name) for name in ("effusion", "opacity", "pneumothorax")] == [True, True, None]
    assert record.boxes == (Box("effusion", 0.1, 0.5, 0.3, 0.2),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("File,Result\na.png,normal", "The likeliest has: 'File', 'Result'.*--column"),
        ("path,effusion\na.png,-1", "line 2: the effusion is -1.*--label '-1=yes'"),
        ("path,label,effusion\na.png,normal,1", "line 2: the label is normal, but the effusion"),
        ("path,label,boxes\na.png,effusion,effusion:10 20 30 40", "line 2: the box"),
        ("accession,label\n1,normal", "--films"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(folder, text, cause):
    with pytest.raises(SetupError, match=cause):
        read(listed(folder, text))


@pytest.fixture
def export(tmp_path):
    """Write a PACS export: two studies of one patient, a lateral view, a second copy and clutter."""
    folder = tmp_path / "export"
    (folder / "p1").mkdir(parents=True)
    pixels = films.chest(64)
    first = {"AccessionNumber": "000123", "StudyInstanceUID": "1.2.1"}
    (folder / "p1/IM1").write_bytes(films.dicom(pixels, **first))
    (folder / "p1/IM1 copy").write_bytes((folder / "p1/IM1").read_bytes())
    (folder / "p1/IM2").write_bytes(films.dicom(pixels, ViewPosition="LL", **first))
    (folder / "IM3").write_bytes(films.dicom(pixels, AccessionNumber="Cr7", SOPInstanceUID="1.2.3"))
    (folder / "viewer.exe").write_bytes(b"MZ")
    return folder


@pytest.mark.parametrize(
    "rows",
    [
        [["Accession Number", "label"], [123, "normal"], ["CR7", "effusion"], [999, "normal"]],
        [["StudyInstanceUID", "label"], ["1.2.1", "normal"], ["1.2.3", "effusion"], ["1.2.9", "normal"]],
    ],
)
def test_films_are_matched_in_a_pacs_export_and_grouped_by_patient(export, rows):
    notes = []
    source = workbook(export.parent / "list.xlsx", Films=rows)
    records = read_catalog(source, options=SheetOptions(films=export), notify=notes.append)
    assert [(r.path.name[:3], r.label, r.group) for r in records] == [
        ("IM1", "normal", "p-1"),
        ("IM3", "effusion", "p-1"),
    ]
    assert notes == [f"Skipped 1 of 3 rows with no frontal film in {export} (row 4)."]


@pytest.mark.parametrize(("accession", "cause"), [("1,23457E+11", "rounded"), ("cr7", "several patients")])
def test_an_accession_that_names_no_one_study_is_refused(export, accession, cause):
    (export / "IM4").write_bytes(films.dicom(films.chest(64), AccessionNumber="CR7", PatientID="another"))
    with pytest.raises(SetupError, match=cause):
        read(listed(export.parent, f"accession;label\n{accession};normal"), SheetOptions(films=export))
