import re
from pathlib import Path

import pytest

import cxr_triage.api.application  # noqa: F401 - defines every group of variables
from cxr_triage.cores import usable_cores
from cxr_triage.errors import SetupError
from cxr_triage.imaging import MAX_FILE_BYTES
from cxr_triage.settings import MIB, Settings, Variables


@pytest.fixture
def load(monkeypatch):
    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"CXR_TRIAGE_{name}", value)
        return Settings.load()

    return load


def test_empty_variables_count_as_unset(load):
    defaults = load()
    assert load(**{name.upper(): "" for name in Settings.model_fields}) == defaults
    assert defaults.max_film_mib * MIB == MAX_FILE_BYTES
    assert defaults.data_dir.is_absolute()


def test_keys_are_named_by_their_prefix_or_their_place(load):
    settings = load(API_KEYS=" one==, ward : two ,, three,", DEVICE="CPU")
    keys = {name: key.get_secret_value() for name, key in settings.api_keys.items()}
    assert keys == {"key-1": "one==", "ward": "two", "key-3": "three"}
    assert "three" not in repr(settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEYS", "hunter2:"),
        ("API_KEYS", "a:hunter2,b:hunter2"),
        ("DEVICE", "hunter2"),
        ("WORKERS", "0"),
        ("MODELS_DIR", "hunter2"),
        ("TLS_KEY", __file__),
        ("MAX_BUFFERED_MIB", "1"),
    ],
)
def test_a_bad_variable_is_named_in_one_line_without_its_value(load, name, value):
    with pytest.raises(SetupError, match=f"^CXR_TRIAGE_{name}.*$") as error:
        load(**{name: value})
    assert "hunter2" not in str(error.value)


def test_the_manual_lists_every_variable():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    defined = {name.upper() for group in Variables.__subclasses__() for name in group.model_fields}
    assert set(re.findall(r"^\| `([A-Z_]+)`", manual, re.MULTILINE)) == defined


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}, 1),
        ("3:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_caps_the_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
