import unicodedata
from collections import Counter
from pathlib import Path

import pytest

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.catalog import Record, read_catalog, select
from cxr_triage.validation.catalog.labels import allowed, normalise

CLEAN = "path,label,split,site\nf/a.png,covid,train,nih\nf/é b.png,lung_opacity,val,\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(root, **options):
    return {r.path.relative_to(root).as_posix(): (r.label, r.split) for r in read_catalog(root, **options)}


@pytest.fixture
def read(tmp_path):
    touch(tmp_path, "f/a.png", "f/é b.png")

    def read(content):
        (tmp_path / "films.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_catalog(tmp_path / "films.csv")

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        unicodedata.normalize("NFD", CLEAN),
        "Our films, by label\n\n" + CLEAN.replace("\n", "\n,,,\n\n") + "# the end\n",
        'SITE,Notes,Split,Label,Path\nNIH,"a, b",Training,COVID-19,f/a.png\nN/A,,VAL,Lung Opacity,f/é b.png',
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(read, tmp_path, content):
    assert read(content) == [
        Record(tmp_path / "f/a.png", "covid", "train", site="nih"),
        Record(tmp_path / "f/é b.png", "lung_opacity", "val"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "line 1: no header"),
        ("path,label\n", "holds no films"),
        ("path,label,label\n", "line 1: two columns are named label"),
        (CLEAN.encode("cp1252"), "line 3: this is not UTF-8"),
        (CLEAN.replace("covid", "covid\0"), "line 2: the label holds"),
        (CLEAN.replace("nih", '"nih'), "line 2: a quoted cell is not closed"),
        (CLEAN.replace("nih", "nih,usa"), "line 2: more cells than columns"),
        ("A title\n" + CLEAN.replace("a.png", "c.png"), "line 3: there is no file .*c.png"),
        (CLEAN.replace("é b", "a"), "line 3: .*f/a.png is already listed on line 2"),
        (CLEAN.replace("val", "holdout"), "line 3: the split is holdout"),
        (CLEAN.replace("train", ""), "line 2: no split"),
        (CLEAN.replace("site", "group").replace("val,", "val,nih"), "line 3: its group is in val .* line 2"),
    ],
)
def test_a_faulty_csv_is_refused_with_its_line_and_cause(read, content, cause):
    with pytest.raises(SetupError, match=cause):
        read(content)


def test_a_missing_catalog_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"none\.csv cannot be read"):
        read_catalog(tmp_path / "none.csv")


def test_the_radiography_database_as_unpacked(tmp_path):
    root = tmp_path / "COVID-19_Radiography_Dataset"
    for name in ("COVID", "Lung_Opacity", "Normal", "Viral Pneumonia"):
        touch(root, f"{name}/images/1.png", f"{name}/masks/1.png", f"{name}.metadata.xlsx", "README.md.txt")
    records = read_catalog(tmp_path)
    assert tuple(record.label for record in records) == FOUR_CLASSES
    assert (records[0].path, records[0].lungs) == (root / "COVID/images/1.png", root / "COVID/masks/1.png")


@pytest.mark.parametrize("start", [".", "chest_xray"])
def test_mooneys_films_are_listed_once(tmp_path, start):
    films = ("train/NORMAL/1.jpeg", "val/PNEUMONIA/2.jpeg", "test/NORMAL/1.jpeg")
    for folder in ("chest_xray", "chest_xray/chest_xray", "chest_xray/__MACOSX/chest_xray"):
        touch(tmp_path / folder, *films, ".DS_Store", "train/NORMAL/._1.jpeg")
    found = sorted(listed(tmp_path / start).values())
    assert found == [("normal", "test"), ("normal", "train"), ("pneumonia", "val")]


@pytest.mark.parametrize(
    "expected",
    [
        {"v2/train/covid/1.jpg": ("covid", "train"), "v2/test/non/No Finding/2.jpg": ("not_covid", "test")},
        {"TB/train/1.png": ("tb", "train"), "Non-TB/test/2.png": ("not_tb", "test")},
        {"normal/p1/1.2.840.1": ("normal", ""), "normal/p2/IM1": ("normal", "")},
        {"covid/covid/1.png": ("covid", ""), "covid/healthy/1.png": ("normal", "")},
    ],
)
def test_other_layouts(tmp_path, expected):
    touch(tmp_path, *expected)
    assert listed(tmp_path, make_splits=False) == expected


def test_links_are_followed_but_not_back_into_a_folder_above(tmp_path):
    touch(tmp_path, "data/covid/1.png", "elsewhere/2.png")
    (tmp_path / "data/normal").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/covid/all").symlink_to(tmp_path / "data")
    found = listed(tmp_path / "data", make_splits=False)
    assert found == {"covid/1.png": ("covid", ""), "normal/2.png": ("normal", "")}


@pytest.mark.parametrize("others", ["normal/1.png", "train/normal/1.png"])
def test_a_film_outside_the_folders_is_named(tmp_path, others):
    touch(tmp_path, others, "stray.png")
    with pytest.raises(SetupError, match=r"stray\.png is in no"):
        read_catalog(tmp_path)


def test_made_splits_are_stratified_stable_and_keep_groups_whole(tmp_path):
    rows = [f"{i}.png,{'covid' if i < 40 else 'normal'},patient {i // 2}" for i in range(140)]
    splits = []
    for folder, order in ((tmp_path / "here", rows), (tmp_path / "there", rows[::-1])):
        touch(folder, *(row.split(",")[0] for row in rows))
        (folder / "films.csv").write_text("\n".join(["path,label,group", *order]))
        records = read_catalog(folder / "films.csv")
        splits.append({record.path.name: record.split for record in records})
    assert splits[0] == splits[1]
    assert len({(record.group, record.split) for record in records}) == 70
    assert Counter(r.split for r in records if r.label == "covid") == {"train": 32, "val": 4, "test": 4}
    assert Counter(r.split for r in records if r.label == "normal") == {"train": 80, "val": 10, "test": 10}


def test_select_refuses_a_name_that_matches_nothing():
    records = [Record(Path("a"), "normal", "val", "rsna"), Record(Path("b"), "normal", "test", "cohen")]
    assert select(records, without=["RSNA"]) == select(records, splits=["test"]) == records[1:]
    with pytest.raises(SetupError, match=r"named rnsa\. There are: cohen, normal, rsna"):
        select(records, without=["rnsa"])


@pytest.mark.parametrize(
    ("label", "spellings"),
    [
        ("covid", ["COVID-19", " Covid 19", "covid19", "SARS-CoV-2", "COVID+", "covid."]),
        ("not_covid", ["Non-COVID", "noncovid", "COVID-", "COVID-19 negative", "not covid"]),
        ("normal", ["NORMAL", "No Finding", "healthy"]),
        ("nodule", ["Nodule"]),
    ],
)
def test_spellings_of_a_label(label, spellings):
    assert set(map(normalise, spellings)) == {label}


@pytest.mark.parametrize(
    ("label", "classes", "expected"),
    [
        ("other_abnormal", FOUR_CLASSES, [0, 1, 0, 1]),
        ("not_covid", FOUR_CLASSES, [0, 1, 1, 1]),
        ("effusion", FOUR_CLASSES, [0, 0, 0, 0]),
        ("normal", ("covid", "not_covid"), [0, 1]),
        ("normal", ("not_tb", "tb"), [1, 0]),
    ],
)
def test_what_a_label_allows(label, classes, expected):
    assert allowed(label, classes).tolist() == expected


def test_the_public_films_keep_their_splits(public_films):
    records = read_catalog(public_films / "films.csv")
    assert Counter(record.split for record in records) == {"train": 13884, "val": 1479, "test": 1948}
