"""Reading the `CXR_TRIAGE_*` variables, and counting the cores."""

import re
from collections import Counter
from pathlib import Path

import pytest

from cxr_triage.cores import usable_cores
from cxr_triage.errors import SetupError
from cxr_triage.imaging import MAX_FILE_BYTES
from cxr_triage.runtime.settings import ServiceSettings, refuse_unknown_variables
from cxr_triage.settings import MIB, Role, Variables


@pytest.fixture
def load(monkeypatch):
    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"CXR_TRIAGE_{name}", value)
        refuse_unknown_variables()
        return ServiceSettings.load()

    return load


def test_empty_variables_count_as_unset(load):
    defaults = load()
    assert load(UNKNOWN="", **{name.upper(): "" for name in ServiceSettings.model_fields}) == defaults
    assert defaults.max_film_mib * MIB == MAX_FILE_BYTES
    assert defaults.data_dir.is_absolute()


def test_keys_are_named_by_their_prefix_or_their_place_and_have_every_role_unless_given_one(load):
    settings = load(API_KEYS=" one==, ward : two ,, three, pacs:sender:four", DEVICE="CPU")
    secrets = {name: key.secret.get_secret_value() for name, key in settings.api_keys.items()}
    assert secrets == {"key-1": "one==", "ward": "two", "key-3": "three", "pacs": "four"}
    assert [key.roles for key in settings.api_keys.values()] == [set(Role)] * 3 + [{Role.SENDER}]
    assert "three" not in repr(settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEYS", "hunter2:"),
        ("API_KEYS", " , "),
        ("API_KEYS", "pacs:sender"),
        ("API_KEYS", "a:hunter2,b:hunter2"),
        ("API_KEYS", "pacs:hunter2:sender"),
        ("API_KEYS", "pacs::hunter2"),
        ("API_KEYS", "a:sender:b:hunter2"),
        ("DEVICE", "hunter2"),
        ("WORKERS", "0"),
        ("SHADOW", "hunter2"),
        ("MODELS_DIR", "hunter2"),
        ("TLS_KEY", __file__),
        ("MAX_BUFFERED_MIB", "1"),
    ],
)
def test_a_bad_variable_is_named_in_one_line_without_its_value(load, name, value):
    with pytest.raises(SetupError, match=f"^CXR_TRIAGE_{name}.*$") as error:
        load(**{name: value})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("API_KEY", "CXR_TRIAGE_API_KEYS"),
        ("PACS_ULR", "CXR_TRIAGE_PACS_URL"),
        ("SHADOW_MODE", "CXR_TRIAGE_SHADOW"),
        ("PORT", "serve --port"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_nearest_name(load, name, advice):
    with pytest.raises(SetupError, match=f"^CXR_TRIAGE_{name} is not a setting.*{advice}") as error:
        load(**{name: "hunter2"})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("service", ["", "DICOM_", "HL7_", "DATABASE_PRIMARY_"])
def test_the_variables_that_kubernetes_injects_change_nothing(load, service):
    defaults = load(TEST_DATA="anywhere")
    injected = {
        "SERVICE_HOST": "10.0.0.11",
        "SERVICE_PORT": "8000",
        "SERVICE_PORT_HTTP": "8000",
        "PORT": "tcp://10.0.0.11:8000",
        "PORT_8000_TCP": "tcp://10.0.0.11:8000",
        "PORT_8000_TCP_PROTO": "tcp",
        "PORT_8000_TCP_PORT": "8000",
        "PORT_8000_TCP_ADDR": "10.0.0.11",
    }
    assert load(**{service + name: value for name, value in injected.items()}) == defaults


def test_no_section_hides_a_field_or_a_validator_of_another():
    sections = [section for section in Variables.__subclasses__() if section.__module__.startswith("cxr_")]
    assert set(sections) <= set(ServiceSettings.__mro__)
    names = Counter()
    for section in sections:
        decorators = section.__pydantic_decorators__
        validators = {*decorators.field_validators, *decorators.model_validators}
        names.update([*section.model_fields, *validators & vars(section).keys()])
    assert [name for name, count in names.items() if count > 1] == []


def test_the_manual_lists_every_variable_and_its_default():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `([A-Z][A-Z0-9_]+)` \|([^|]*)\|", manual, re.MULTILINE))
    assert rows.keys() == {name.upper() for name in ServiceSettings.model_fields}
    for name, field in ServiceSettings.model_fields.items():
        assert field.description, name
        if field.default not in (None, "") and isinstance(field.default, str | int | float):
            assert f"`{field.default}`".lower() in rows[name.upper()].lower(), name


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
